package render

import (
	"cmp"
	"fmt"
	"io"
	"strconv"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/shm/region"
	"github.com/xensock/xensock/internal/sys/machine"
)

// Region prints a region's space, its memory and its guests.
func Region(w io.Writer, s grant.RegionStatus) error {
	fmt.Fprintf(w, "Region  %s\nSize    %s\nFree    %s of %s\n", s.Path, bytesize.Format(s.Size), bytesize.Format(s.Space.Free), bytesize.Format(s.Space.Total))
	if inAreas := region.AreaBytes(s); inAreas > 0 {
		fmt.Fprintf(w, "Areas   %s, such as MPI windows\n", bytesize.Format(inAreas))
	}
	fmt.Fprintf(w, "Device  %s\nMemory  %s\n\n", s.Device, memoryText(s.Memory))
	if len(s.Guests) == 0 {
		_, err := fmt.Fprintln(w, "No guests.")
		return err
	}
	return Guests(w, s.Guests)
}

func memoryText(m grant.Memory) string {
	if err := m.Check(); err != nil {
		return fmt.Sprintf("%s; %v", m.Mapping, err)
	} else if m.Speed == 0 {
		return string(m.Mapping)
	}
	return fmt.Sprintf("%s; reads at %d MB/s, and ordinary memory at %d MB/s", m.Mapping, m.Speed/1e6, m.Ordinary/1e6)
}

// Guests prints a table of a region's guests.
func Guests(w io.Writer, guests []grant.GuestStatus) error {
	table := newTable(w)
	fmt.Fprintln(table, "DOMAIN\tNAME\tUUID\tPROCESSES\tHELD")
	for _, g := range guests {
		name := GuestName(g)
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

// GuestName quotes a name if need be, so that a guest cannot write control characters to the
// host's terminal.
func GuestName(g grant.GuestStatus) string {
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

// RegionJSON is the report of xsctl region status.
type RegionJSON struct {
	Path      string       `json:"path"`
	Formatted bool         `json:"formatted"`
	ID        string       `json:"id"`
	Size      int64        `json:"size_bytes"`
	Usable    int64        `json:"usable_bytes"`
	Free      int64        `json:"free_bytes"`
	InAreas   int64        `json:"area_bytes"`
	Guests    []GuestJSON  `json:"guests"`
	Device    grant.Device `json:"device"`
	Memory    memoryJSON   `json:"memory"`
}

type memoryJSON struct {
	Mapping  grant.Mapping `json:"mapping"`
	Speed    int64         `json:"read_bytes_per_second"`
	Ordinary int64         `json:"ordinary_bytes_per_second"`
	Slow     bool          `json:"slow"`
}

type GuestJSON struct {
	Domain    grant.DomainID `json:"domain"`
	Name      string         `json:"name"`
	UUID      string         `json:"uuid"`
	BootID    string         `json:"boot_id"`
	Self      bool           `json:"self"`
	Processes int            `json:"processes"`
	Held      int64          `json:"held_bytes"`
	Drained   bool           `json:"drained"`
}

func RegionToJSON(s grant.RegionStatus) RegionJSON {
	memory := memoryJSON{s.Memory.Mapping, s.Memory.Speed, s.Memory.Ordinary, s.Memory.Check() != nil}
	out := RegionJSON{s.Path, s.Formatted, uuidText(s.ID), s.Size, s.Space.Total, s.Space.Free, region.AreaBytes(s), []GuestJSON{}, s.Device, memory}
	for _, g := range s.Guests {
		out.Guests = append(out.Guests, GuestJSON{g.Domain, g.Name, uuidText(g.UUID), uuidText(g.BootID), g.Self, g.Processes, g.Held, g.Drained})
	}
	return out
}
