package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/drain"
)

func drainCommand() *cobra.Command {
	var regions []string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Move a guest's links to TCP, before a migration",
		Long: `Move this guest's links to TCP, and wait until no process holds a region or Xen's
grants. If one does not let go in time, it is named, and everything is put back.`,
		Args: withHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if timeout <= 0 {
				return errors.New("--timeout must be above zero, such as 30s")
			}
			ctx, stop := interruptible(cmd)
			defer stop()
			ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("gave up after %v", timeout))
			defer cancel()
			if err := drain.Start(ctx, regions...); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "This guest is drained. Run xsctl resume when it has moved.")
			return err
		},
	}
	cmd.Flags().StringArrayVar(&regions, "region", nil, "a region's `PATH`, in place of the guest's devices; may be repeated")
	cmd.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "how long processes may take to let go")
	return cmd
}
