package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/drain"
)

func regionStatus() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [PATH]",
		Short: "Show a region's free space and its guests",
		Long: `Show a region's free space, the kind and speed of its memory, and its guests.
In a guest, PATH defaults to the first region that you may open.

If it may write to the region, this first clears and frees the pages of this
machine's dead processes. Those of another guest count as alive until that guest
notices. While this guest is drained, it writes nothing.`,
		Args: withHint(cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			status, err := drain.Inspect(optionalPath(args))
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), regionToJSON(status))
			}
			if err := writeStatus(cmd.OutOrStdout(), status); err != nil || len(args) > 0 {
				return err
			}
			if others := slices.DeleteFunc(grant.RegionDevices(), func(path string) bool { return path == status.Path }); len(others) > 0 {
				cmd.Printf("\nOther devices, which can be given as PATH:\n  %s\n", strings.Join(others, "\n  "))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
