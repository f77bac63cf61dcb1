package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/drain"
)

func resume() *cobra.Command {
	var regions []string
	cmd := &cobra.Command{
		Use:   "resume",
		Short: "Let a drained guest use shared memory again",
		Long:  `End this guest's drain. Its links move back to shared memory by themselves.`,
		Args:  withHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := drain.End(regions...); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "This guest may use shared memory again.")
			return err
		},
	}
	cmd.Flags().StringArrayVar(&regions, "region", nil, "a region's `PATH`, in place of the guest's devices; may be repeated")
	return cmd
}
