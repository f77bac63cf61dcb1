package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/virt"
)

func migrate() *cobra.Command {
	var f hostFlags
	var how virt.Transfer
	var remote string
	cmd := &cobra.Command{
		Use:   "migrate DOMAIN URI",
		Short: "Move a running libvirt domain to another host, and keep its links",
		Long: `Drain a guest's links to TCP, migrate it live with its definition, and give it the
destination's regions. Links to its new neighbours then move to shared memory.

This host's libvirt daemon must be able to connect to URI, and the destination
needs xsctl. If the guest does not arrive, or on Ctrl-C, everything is put back.`,
		Example: "  xsctl migrate vm1 qemu+ssh://host2/system\n  xsctl migrate vm1 qemu+tls://host2/system --remote-xsctl 'ssh admin@host2 sudo xsctl'",
		Args: withHint(func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("name one domain, and the destination's URI")
			}
			return nil
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			to, err := virt.ParseDestination(args[1], remote)
			if err != nil {
				return err
			}
			return f.move(cmd, "Migrated", func(ctx context.Context, h *virt.Host) (*virt.Move, error) {
				return h.Migrate(ctx, args[0], to, how, f.Options)
			})
		},
	}
	f.addConnection(cmd)
	f.completeDomains(cmd)
	f.addTimeout(cmd, "how long the drain may take; the migration has no limit")
	flags := cmd.Flags()
	flags.StringVar(&remote, "remote-xsctl", "", "a shell `COMMAND` that runs xsctl on the destination (default: ssh to the URI's host)")
	flags.StringVar(&how.URI, "migrateuri", "", "the `URI` for the guest's memory, such as tcp://HOST")
	flags.Uint64Var(&how.Bandwidth, "bandwidth", 0, "send at most this many `MIB` a second")
	flags.BoolVar(&how.Tunnelled, "tunnelled", false, "send the guest's memory through libvirt's connection")
	flags.BoolVar(&how.TLS, "tls", false, "encrypt QEMU's connection")
	flags.BoolVar(&how.AutoConverge, "auto-converge", false, "slow down a guest that changes its memory faster than it is sent")
	flags.BoolVar(&how.CopyStorageAll, "copy-storage-all", false, "copy the disks too")
	flags.BoolVar(&how.Unsafe, "unsafe", false, "migrate even if libvirt doubts that the disks are shared")
	return cmd
}
