package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/drain"
	"github.com/xensock/xensock/internal/admin/virt"
)

func resume() *cobra.Command {
	var f halfFlags
	cmd := &cobra.Command{
		Use:   "resume [DOMAIN]",
		Short: "Let a drained guest use shared memory again",
		Long: `End a guest's drain. Its links move back to shared memory by themselves.

With a DOMAIN, run this on the libvirt host where it is now. It gets that host's
region for each of its groups, in its definition too. Given the UUID of a domain
that has left, this clears what its drain left behind. With no DOMAIN, run it as
root inside the guest.

Running this twice is harmless.`,
		Example: "  virsh start vm1 && xsctl resume vm1\n  xsctl resume",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return f.move(cmd, "Resumed", func(ctx context.Context, h *virt.Host) (*virt.Move, error) {
					return h.Resume(ctx, args[0], f.Options)
				})
			}
			if f.DryRun {
				return f.foresee(cmd, false)
			} else if err := drain.End(f.regions...); err != nil {
				return err
			}
			return f.sayInside(cmd, false, "This guest may use shared memory again.")
		},
	}
	f.add(cmd)
	return cmd
}
