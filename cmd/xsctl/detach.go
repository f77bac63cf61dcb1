package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/virt"
)

func detach() *cobra.Command {
	var f hostFlags
	var force bool
	cmd := &cobra.Command{
		Use:   "detach DOMAIN...",
		Short: "Take a region away from libvirt domains",
		Long: `Remove the group's device from running guests and from their definitions, and
delete the region once no domain has it. A guest that is using it is refused.
virtio-pmem cannot be unplugged, and stays until the guest is shut down.

Running this twice is harmless. If a step fails, the earlier ones are undone.`,
		Example: "  xsctl detach vm1 vm2",
		Args:    withHint(needDomains),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.change(cmd, func(ctx context.Context, h *virt.Host) (*virt.Report, error) {
				return h.Detach(ctx, args, f.Options, force)
			})
		},
	}
	f.addChange(cmd)
	cmd.Flags().BoolVar(&force, "force", false, "unplug the device even from under processes that use it")
	return cmd
}
