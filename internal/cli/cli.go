// Package cli has what xensock's commands share: the version, the manual pages, and the
// handling of flags, usage errors, signals and terminals.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// packaged is set by the linker, in "make package".
var packaged string

// version returns the version that "make package" has set, or else the one that Go has
// recorded for the module.
func version() string {
	if packaged != "" {
		return packaged
	} else if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// Execute runs a root command, and leaves the printing of its error to the caller.
func Execute(ctx context.Context, root *cobra.Command, args []string, stdout, stderr io.Writer) error {
	addCommon(root)
	cleanFlags(root)
	// To cobra, nil would mean the process's own arguments.
	root.SetArgs(append([]string{}, args...))
	root.SetOut(stdout)
	root.SetErr(stderr)
	return root.ExecuteContext(ctx)
}

// addCommon gives a root command --version, and the hidden command "man DIR".
func addCommon(root *cobra.Command) {
	root.Version = version()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(UsageError)
	root.AddCommand(&cobra.Command{
		Use:    "man DIR",
		Short:  "Write a manual page for each command into DIR",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			return writePages(root, args[0])
		},
	})
}

// UsageError adds a pointer to the command's help to a mistake on the command line.
func UsageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
}

// hangUpIgnored is set under nohup.
var hangUpIgnored = signal.Ignored(syscall.SIGHUP)

// Interruptible returns a context that the first SIGINT, SIGTERM or SIGHUP ends. A second one
// ends the process.
func Interruptible(parent context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !hangUpIgnored {
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(parent, signals...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// IsTerminal reports whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}
