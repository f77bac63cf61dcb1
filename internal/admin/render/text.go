package render

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/cli"
	"github.com/xensock/xensock/internal/shm/procstatus"
)

// asTheHostKnows returns a region's status, with its record's kind of device, and with libvirt's
// name for each guest that it knows.
func asTheHostKnows(s inventory.Snapshot, r inventory.Region) grant.RegionStatus {
	r.Device = r.Kind()
	r.Guests = slices.Clone(r.Guests)
	for i, g := range r.Guests {
		r.Guests[i].Name = s.NameOf(g)
	}
	return r.RegionStatus
}

// Snapshot prints s. It also shows each link's rate since before, unless that is zero.
func Snapshot(w io.Writer, s, before inventory.Snapshot) error {
	out := bufio.NewWriter(w)
	table := newTable(out)
	for _, r := range s.Readable() {
		if err := Region(table, asTheHostKnows(s, r)); err != nil {
			return err
		}
		if shortage, short := s.ShortageOf(r); short {
			fmt.Fprintln(table, shortage.Advice)
		}
		if r.Former {
			fmt.Fprintln(table, "xsctl resize has left this region behind. Once no domain has it, xsctl watch, attach or detach deletes it.")
		}
		if r.Drained {
			fmt.Fprintln(table, "This guest is drained, until xsctl resume.")
		}
		fmt.Fprintln(table)
	}
	if domains := s.Domains(); len(domains) > 0 {
		fmt.Fprintln(table, "LIBVIRT DOMAIN\tSTATE\tREGIONS")
		for _, d := range domains {
			state := string(d.State)
			if d.Drained {
				state += ", drained"
			}
			if len(d.Unguarded) > 0 {
				state += ", no interlock"
			}
			fmt.Fprintf(table, "%s\t%s\t%s\n", inventory.Printable(d.Name), state, cmp.Or(strings.Join(d.Regions(), " "), "-"))
		}
		fmt.Fprintln(table)
	}
	if s.Xen != nil && s.Xen.Known {
		writeXen(table, s.Xen)
	} else if len(s.Readable()) == 0 && len(s.Problems()) == 0 {
		fmt.Fprint(table, "No region. Name its file, or see xsctl doctor.\n\n")
	}
	writeProcesses(table, s.Processes)
	writeLinks(table, s, before)
	return errors.Join(table.Flush(), out.Flush())
}

func writeXen(w io.Writer, x *inventory.Xen) {
	if x.Dom0() {
		fmt.Fprintln(w, "XEN DOMAIN\tNAME\tHOST ID\tDRAINED")
		for _, g := range x.Guests {
			fmt.Fprintf(w, "%d\t%s\t%s\t%s\n", g.ID, g.Name, cmp.Or(g.HostID, "-"), map[bool]string{true: "yes", false: "no"}[g.Drained])
		}
		fmt.Fprint(w, "Their links show only inside them: run xsctl status there.\n\n")
		return
	}
	fmt.Fprintf(w, "Xen     domain %d (%s)\nHost ID %s\n", x.ID, x.Name, cmp.Or(x.HostID, "-"))
	if x.HasBudget() {
		fmt.Fprintf(w, "Free    %s of %s in grants\n", bytesize.Format(x.Budget.Free), bytesize.Format(x.Budget.Total))
	} else if x.Drained {
		fmt.Fprintln(w, "This guest is drained, until xsctl resume.")
	}
	fmt.Fprintln(w)
}

func processText(p inventory.Process) string {
	if p.PID == 0 {
		return cmp.Or(p.Guest, "-") + "\t-"
	}
	return fmt.Sprintf("%s\t%d", cmp.Or(p.Guest, "-"), p.PID)
}

func writeProcesses(w io.Writer, processes []inventory.Process) {
	if len(processes) == 0 {
		fmt.Fprintln(w, "No processes.")
		return
	}
	fmt.Fprintln(w, "GUEST\tPID\tCOMMAND\tRANK\tHELD\tUSES")
	for _, p := range processes {
		held := "-"
		inRegions := int64(0)
		for _, size := range p.Held {
			inRegions += size
			held = bytesize.Format(inRegions)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", processText(p), cmp.Or(p.Command, "-"), cmp.Or(p.Label, "-"), held, cmp.Or(strings.Join(p.Holds, ", "), "-"))
	}
}

type linkKey struct{ process, label, peer string }

func writeLinks(w io.Writer, s, before inventory.Snapshot) {
	if !slices.ContainsFunc(s.Processes, func(p inventory.Process) bool { return len(p.Links) > 0 }) {
		return
	}
	earlier := map[linkKey]uint64{}
	rateColumn := ""
	for _, p := range before.Processes {
		for _, r := range p.Links {
			earlier[linkKey{processText(p), p.Label, r.Peer}] = r.Bytes()
		}
	}
	if !before.Time.IsZero() {
		rateColumn = "RATE\t"
	}
	fmt.Fprintf(w, "\nGUEST\tPID\tPEER\tSHM SENT\tSHM RECEIVED\tTCP SENT\tTCP RECEIVED\t%sPATH\n", rateColumn)
	for _, p := range s.Processes {
		for _, r := range p.Links {
			fmt.Fprintf(w, "%s\t%s\t", processText(p), r.Peer)
			for _, n := range []uint64{r.SharedSent, r.SharedReceived, r.TCPSent, r.TCPReceived} {
				fmt.Fprintf(w, "%s\t", roughBytes(float64(n)))
			}
			if then, seen := earlier[linkKey{processText(p), p.Label, r.Peer}]; seen && r.Bytes() >= then {
				fmt.Fprintf(w, "%s/s\t", roughBytes(float64(r.Bytes()-then)/s.Time.Sub(before.Time).Seconds()))
			} else if rateColumn != "" {
				fmt.Fprint(w, "-\t")
			}
			fmt.Fprintln(w, pathText(r))
		}
	}
}

func pathText(r procstatus.Row) string {
	var parts []string
	add := func(links int, path, detail string) {
		if links != 1 {
			path = fmt.Sprint(links, " on ", path)
		}
		if detail != "" {
			path += " (" + detail + ")"
		}
		if links != 0 {
			parts = append(parts, path)
		}
	}
	add(r.Shared, "shm", r.Backend)
	add(r.TCP, "tcp", r.Why)
	return cmp.Or(strings.Join(parts, ", "), "closed")
}

// roughBytes keeps three digits, and counts in thousands as xsbench does.
func roughBytes(n float64) string {
	units := []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}
	for ; n >= 999.5 && len(units) > 1; units = units[1:] {
		n /= 1000
	}
	return strconv.FormatFloat(n, 'g', 3, 64) + " " + units[0]
}

// Frame prints one screen of xsctl status --watch, in a single write, so that it does not
// flicker.
func Frame(w io.Writer, s, before inventory.Snapshot) error {
	var frame bytes.Buffer
	if cli.IsTerminal(w) {
		frame.WriteString("\x1b[H\x1b[2J")
	} else if !before.Time.IsZero() {
		frame.WriteString("\n")
	}
	fmt.Fprintf(&frame, "%s\n\n", s.Time.Format(time.DateTime))
	for _, problem := range s.Problems() {
		fmt.Fprintf(&frame, "Problem: %s\n\n", problem)
	}
	err := Snapshot(&frame, s, before)
	if err == nil {
		_, err = frame.WriteTo(w)
	}
	return err
}
