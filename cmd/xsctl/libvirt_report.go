package main

import (
	"context"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/base/bytesize"
)

// change connects, acts and reports.
func (f *hostFlags) change(cmd *cobra.Command, act func(context.Context, *virt.Host) (*virt.Report, error)) error {
	return f.connected(cmd, func(ctx context.Context, h *virt.Host) error {
		report, err := act(ctx, h)
		if err != nil {
			return err
		}
		f.noteReboot(report)
		if f.asJSON {
			return printJSON(cmd.OutOrStdout(), report)
		}
		return writeReport(cmd.OutOrStdout(), report)
	})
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

func (f *hostFlags) noteReboot(report *virt.Report) {
	if note := f.rebootNote(report.Region); note != "" {
		report.Notes = append(report.Notes, note)
	}
}

func (f *hostFlags) rebootNote(r *virt.RegionReport) string {
	if r == nil || r.Change != virt.Created {
		return ""
	}
	if f.Store != virt.SystemStore {
		return fmt.Sprintf("After the host reboots, run xsctl region restore --state-dir %s before the guests start.", f.Store)
	} else if !virt.RestoredAtBoot() {
		return "To have the region back after the host reboots, run systemctl enable xensock-regions."
	}
	return ""
}

const dryRunHeading = "Dry run: nothing below has been done."

func writeRegion(w io.Writer, r virt.RegionReport) {
	fmt.Fprintf(w, "Region %s: %s (%s, %s, owner %v, mode %v)\n", r.Path, r.Change, bytesize.Format(r.Size), r.Device, r.Owner, r.Mode)
}

func writeReport(w io.Writer, r *virt.Report) error {
	if r.DryRun {
		fmt.Fprintln(w, dryRunHeading)
	}
	if r.Region != nil {
		writeRegion(w, *r.Region)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "DOMAIN\tLIVE\tCONFIG")
	for _, d := range r.Domains {
		fmt.Fprintf(table, "%s\t%s\t%s\n", d.Name, d.Live, d.Config)
	}
	for _, note := range r.Notes {
		fmt.Fprintln(table, note)
	}
	return table.Flush()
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
