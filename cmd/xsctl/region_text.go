package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/sys/machine"
)

func writeStatus(w io.Writer, s grant.RegionStatus) error {
	fmt.Fprintf(w, "Region  %s\nSize    %s\nFree    %s of %s\nDevice  %s\nMemory  %s\n\n",
		s.Path, bytesize.Format(s.Size), bytesize.Format(s.Space.Free), bytesize.Format(s.Space.Total), s.Device, memoryText(s.Memory))
	if len(s.Guests) == 0 {
		_, err := fmt.Fprintln(w, "No guests.")
		return err
	}
	return writeGuests(w, s.Guests)
}

func memoryText(m grant.Memory) string {
	if err := m.Check(); err != nil {
		return fmt.Sprintf("%s; %v", m.Mapping, err)
	} else if m.Speed == 0 {
		return string(m.Mapping)
	}
	return fmt.Sprintf("%s; reads at %d MB/s, and ordinary memory at %d MB/s", m.Mapping, m.Speed/1e6, m.Ordinary/1e6)
}

func writeGuests(w io.Writer, guests []grant.GuestStatus) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "DOMAIN\tNAME\tUUID\tPROCESSES\tHELD")
	for _, g := range guests {
		name := nameText(g)
		if g.Self {
			name += " (this machine)"
		}
		if g.Drained {
			name += " (drained)"
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%d\t%s\n", g.Domain, name, cmp.Or(uuidText(g.UUID), "-"), g.Processes, bytesize.Format(g.Held))
	}
	return table.Flush()
}

// nameText keeps a guest from writing control characters to the host's terminal.
func nameText(g grant.GuestStatus) string {
	if quoted := strconv.Quote(g.Name); quoted != `"`+g.Name+`"` {
		return quoted
	}
	return cmp.Or(g.Name, "-")
}

func uuidText(id [16]byte) string {
	if id == [16]byte{} {
		return ""
	}
	return machine.FormatUUID(id)
}
