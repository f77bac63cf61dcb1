package main

import (
	"github.com/spf13/cobra"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
)

type scrubbedJSON struct {
	Cleared int64 `json:"cleared_bytes"`
}

func regionScrub() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "scrub [PATH]",
		Short: "Clear old messages that an earlier release left in free pages",
		Long: `Clear the free pages of a region. Earlier releases freed pages without clearing
them, so run this once all of a region's guests have been upgraded. In a guest,
PATH defaults to its first region.

It is safe while the region is in use, and leaves alone the pages that are held.
Those of a dead guest are cleared by xsctl region reclaim.`,
		Example: "  xsctl region scrub /dev/shm/xensock",
		Args:    withHint(cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			cleared, err := grant.ScrubRegion(optionalPath(args))
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(cmd.OutOrStdout(), scrubbedJSON{cleared})
			case cleared == 0:
				cmd.Println("No free page held any data.")
			default:
				cmd.Printf("Cleared %s of free pages that held data.\n", bytesize.Format(cleared))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
