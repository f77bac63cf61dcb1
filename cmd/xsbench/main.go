// Command xsbench measures xensock between two processes or two guests.
package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/cli"
	"github.com/xensock/xensock/internal/xsbench/measure"
	"github.com/xensock/xensock/internal/xsbench/pair"
)

const help = `Measure xensock's messages between two ends.

With no other argument, the ends are two processes on this machine. Between guests:

  mpirun -n 2 --host vm1,vm2 xsbench latency    rank 0 decides the run and prints
  xsbench latency --listen :7000                in one guest, and in the other:
  xsbench latency --connect vm1:7000            this end decides the run and prints

The end that does not decide takes the test and all its options from the other.
Only --mca is for each end by itself.

With --listen and --connect, both ends need the same key: a shared home directory,
a copy of ~/.xensock.key, or the same OMPI_MCA_btl_xensock_key.`

// interruptedStatus is what a shell reports for a command that Ctrl-C has ended.
const interruptedStatus = 130

func main() {
	ctx, stop := cli.Interruptible(context.Background())
	defer stop()
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	if err != nil && ctx.Err() != nil {
		fmt.Fprintln(os.Stderr, "xsbench: interrupted")
		os.Exit(interruptedStatus)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "xsbench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	meeting := &pair.Options{Args: args, Log: stderr}
	args, err := meeting.MCA.Cut(args)
	if err != nil {
		return err
	}
	root := &cobra.Command{
		Use: "xsbench", Short: "Measure xensock's messages between two ends", Long: help,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	root.AddCommand(
		command(meeting, measure.Latency, "Time a ping-pong, one way", "8,64-1M:4", 0),
		command(meeting, measure.Bandwidth, "Stream long messages, a window at a time", "1k-4M:4", 64),
		command(meeting, measure.Rate, "Count short messages per second, a window at a time", "8-512:4", 256))
	return cli.Execute(ctx, root, args, stdout, stderr)
}

func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return cli.UsageError(cmd, fmt.Errorf("unknown word %q", args[0]))
	}
	return nil
}
