// Command xsvm boots QEMU or Xen guests that share memory, and runs a command
// in them.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/cli"
	"github.com/xensock/xensock/internal/guest/agent"
)

// statusFailed sets xsvm's own failures apart from the command's. env(1) and
// timeout(1) use the same number.
const statusFailed = 125

// An exitStatus ends xsvm with that status and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	os.Exit(execute(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func execute(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:   "xsvm",
		Short: "Boot QEMU or Xen guests that share memory, and run a command in them",
	}
	root.AddCommand(runCommand(), agentCommand(), rshCommand())
	root.SetIn(stdin)
	err := cli.Execute(context.Background(), root, args, stdout, stderr)
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	fmt.Fprintln(stderr, "xsvm:", err)
	return statusFailed
}

// interruptible returns a context that a signal ends, with the status that a
// shell would report as its cause. A second signal ends xsvm at once, which
// leaves nothing behind either.
func interruptible(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		select {
		case s := <-signals:
			cancel(exitStatus(128 + s.(syscall.Signal)))
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

func agentCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "agent",
		Short:  "Set up a guest and serve it (inside guests only)",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(*cobra.Command, []string) error { return agent.Run() },
	}
}

func rshCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "rsh GUEST COMMAND",
		Short:              "Run a command in another guest (inside guests only)",
		Hidden:             true,
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			status, err := agent.Rsh(cmd.Context(), args)
			if err != nil {
				return err
			}
			return exitStatus(status)
		},
	}
}
