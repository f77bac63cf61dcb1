// Command xsctl manages the memory that xensock shares between guests.
package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/cli"
)

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) int {
	root := group("xsctl", "Manage the memory that xensock shares between guests",
		attach(), detach(), resize(), watch(), drainCommand(), resume(), migrate(), migrateReceive(),
		statusCommand(), doctorCommand(), doctorPeer(),
		relayCommand(), runCommand(), flows(),
		group("xen", "Set up Xen guests", xenHostID()),
		group("region", "Create, inspect and clean up a shared region",
			regionCreate(), regionStatus(), regionReclaim(), regionScrub(), regionRestore()))
	if err := cli.Execute(context.Background(), root, args, stdout, stderr); err != nil {
		fmt.Fprintln(stderr, "xsctl:", err)
		return 1
	}
	return 0
}

// group returns a command that only holds others. Left to itself, cobra would
// answer a misspelt subcommand with help and success.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  withUsageHint(cobra.NoArgs),
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}

// withUsageHint makes a check of the arguments point to the command's help when it fails.
func withUsageHint(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if err := check(cmd, args); err != nil {
			return cli.UsageError(cmd, err)
		}
		return nil
	}
}

// optionalPath returns the path argument, or "" for the guest's own device.
func optionalPath(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}
