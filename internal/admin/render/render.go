// Package render prints what xsctl has found or done, as text for people and as JSON.
// The JSON is documented, so its fields must not change.
package render

import (
	"bufio"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/xensock/xensock/internal/admin/doctor"
	"github.com/xensock/xensock/internal/admin/relay"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/base/bytesize"
)

// DryRunHeading comes before every report of a dry run.
const DryRunHeading = "Dry run: nothing below has been done."

// newTable aligns cells that end in tabs. A line with no tab ends one table and starts another.
func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

// RegionChange prints one line on what became of a region's file.
func RegionChange(w io.Writer, r virt.RegionReport) {
	fmt.Fprintf(w, "Region %s: %s (%s, %s, owner %v, mode %v)\n", r.Path, r.Change, bytesize.Format(r.Size), r.Device, r.Owner, r.Mode)
}

// Report prints the outcome of an attach or a detach.
func Report(w io.Writer, r *virt.Report) error {
	if r.DryRun {
		fmt.Fprintln(w, DryRunHeading)
	}
	if r.Region != nil {
		RegionChange(w, *r.Region)
	}
	table := newTable(w)
	fmt.Fprintln(table, "DOMAIN\tLIVE\tCONFIG")
	for _, d := range r.Domains {
		fmt.Fprintf(table, "%s\t%s\t%s\n", d.Name, d.Live, d.Config)
	}
	for _, note := range r.Notes {
		fmt.Fprintln(table, note)
	}
	return table.Flush()
}

// Move prints the outcome of a drain, a resumption or a migration, after the verb done.
func Move(w io.Writer, done string, m *virt.Move) error {
	if m.DryRun {
		fmt.Fprintln(w, DryRunHeading)
	}
	if m.Destination != "" {
		fmt.Fprintf(w, "%s %s to %s.\n", done, m.Name, m.Destination)
	} else if m.Name != "" {
		fmt.Fprintf(w, "%s %s.\n", done, m.Name)
	}
	for _, d := range m.Devices {
		RegionChange(w, d.Region)
	}
	table := newTable(w)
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

// Checks prints the findings of xsctl doctor.
func Checks(w io.Writer, checks []doctor.Check) error {
	const line = "  %-8s %-13s %s\n"
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, "This machine")
	subject := ""
	for _, c := range checks {
		if c.Subject != subject {
			subject = c.Subject
			fmt.Fprintf(out, "\n%s\n", subject)
		}
		fmt.Fprintf(out, line, c.Result, c.Name, c.Detail)
		if c.Cure != "" {
			fmt.Fprintf(out, line, "", "", "Cure: "+c.Cure)
		}
	}
	return out.Flush()
}

var pathWords = map[relay.Path]string{
	relay.Direct:     "direct",
	relay.Movable:    "direct; to a neighbour, and could be moved",
	relay.NotExposed: "direct; to a neighbour, and could be moved if its port were exposed",
	relay.Relayed:    "relayed through shared memory",
	relay.RelayedTCP: "relayed, but over the network for now",
}

// Flows prints the report of xsctl flows.
func Flows(w io.Writer, report relay.FlowReport) error {
	table := newTable(w)
	fmt.Fprintln(table, "LOCAL\tPEER\tSENT MB/s\tRECEIVED MB/s\tPATH")
	for _, f := range report.Flows {
		fmt.Fprintf(table, "%v\t%v\t%.3f\t%.3f\t%s\n", f.Local, f.Peer, float64(f.Sending)/1e6, float64(f.Receiving)/1e6, pathWords[f.Path])
	}
	for _, n := range report.Neighbours {
		fmt.Fprintf(table, "%v is a neighbour, with the ports %v\n", n.Addr, n.Ports)
	}
	if !report.Relay {
		fmt.Fprintln(table, "Neighbours are not known: start xsctl relay here and in the other guests.")
	}
	return table.Flush()
}
