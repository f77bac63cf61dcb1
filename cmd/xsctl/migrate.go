package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/virt"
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

// move connects, acts and reports.
func (f *hostFlags) move(cmd *cobra.Command, done string, act func(context.Context, *virt.Host) (*virt.Move, error)) error {
	return f.connected(cmd, func(ctx context.Context, h *virt.Host) error {
		m, err := act(ctx, h)
		if err != nil {
			return err
		}
		for _, d := range m.Devices {
			// A migration's notes come from the destination.
			if note := f.rebootNote(&d.Region); note != "" && m.Destination == "" {
				m.Notes = append(m.Notes, note)
				break
			}
		}
		if f.asJSON {
			return printJSON(cmd.OutOrStdout(), m)
		}
		return writeMove(cmd.OutOrStdout(), done, m)
	})
}

func writeMove(w io.Writer, done string, m *virt.Move) error {
	if m.DryRun {
		fmt.Fprintln(w, dryRunHeading)
	}
	if m.Destination != "" {
		fmt.Fprintf(w, "%s %s to %s.\n", done, m.Name, m.Destination)
	} else if m.Name != "" {
		fmt.Fprintf(w, "%s %s.\n", done, m.Name)
	}
	for _, d := range m.Devices {
		writeRegion(w, d.Region)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(m.Devices) > 0 {
		fmt.Fprintln(table, "GROUP\tLIVE\tCONFIG")
	}
	for _, d := range m.Devices {
		fmt.Fprintf(table, "%s\t%s\t%s\n", d.Region.Group, d.Live, d.Config)
	}
	for _, note := range m.Notes {
		fmt.Fprintln(table, note)
	}
	return table.Flush()
}
