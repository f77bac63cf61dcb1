package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/bytesize"
	"github.com/xensock/xensock/internal/machine"
)

func regionStatus() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [PATH]",
		Short: "Show a region's free space and its guests",
		Long: `Show a region's free space, the kind and speed of its memory, and its guests.
In a guest, PATH defaults to the first region that you may open.

If it may write to the region, this first frees the pages of this machine's
dead processes. Those of another guest count as alive until that guest notices.`,
		Args: withHint(cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			status, err := grant.InspectRegion(optionalPath(args))
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), regionToJSON(status))
			}
			if err := writeStatus(cmd.OutOrStdout(), status); err != nil || len(args) > 0 {
				return err
			}
			if others := slices.DeleteFunc(grant.RegionDevices(), func(path string) bool { return path == status.Path }); len(others) > 0 {
				cmd.Printf("\nOther devices, which can be given as PATH:\n  %s\n", strings.Join(others, "\n  "))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

type regionJSON struct {
	Path      string       `json:"path"`
	Formatted bool         `json:"formatted"`
	ID        string       `json:"id"`
	Size      int64        `json:"size_bytes"`
	Usable    int64        `json:"usable_bytes"`
	Free      int64        `json:"free_bytes"`
	Guests    []guestJSON  `json:"guests"`
	Device    grant.Device `json:"device"`
	Memory    memoryJSON   `json:"memory"`
}

type memoryJSON struct {
	Mapping  grant.Mapping `json:"mapping"`
	Speed    int64         `json:"read_bytes_per_second"`
	Ordinary int64         `json:"ordinary_bytes_per_second"`
	Slow     bool          `json:"slow"`
}

type guestJSON struct {
	Domain    grant.DomainID `json:"domain"`
	Name      string         `json:"name"`
	UUID      string         `json:"uuid"`
	BootID    string         `json:"boot_id"`
	Self      bool           `json:"self"`
	Processes int            `json:"processes"`
	Held      int64          `json:"held_bytes"`
	Drained   bool           `json:"drained"`
}

func regionToJSON(s grant.RegionStatus) regionJSON {
	memory := memoryJSON{s.Memory.Mapping, s.Memory.Speed, s.Memory.Ordinary, s.Memory.Check() != nil}
	out := regionJSON{s.Path, s.Formatted, uuidText(s.ID), s.Size, s.Space.Total, s.Space.Free, []guestJSON{}, s.Device, memory}
	for _, g := range s.Guests {
		out.Guests = append(out.Guests, guestJSON{g.Domain, g.Name, uuidText(g.UUID), uuidText(g.BootID), g.Self, g.Processes, g.Held, g.Drained})
	}
	return out
}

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
