package render

import (
	"encoding/json"
	"io"
	"time"

	"github.com/xensock/xensock/internal/admin/doctor"
	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/sys/xen"
)

// SnapshotJSON is the report of xsctl status.
type SnapshotJSON struct {
	Time      time.Time         `json:"time"`
	Regions   []SizedRegionJSON `json:"regions"`
	Domains   []domainJSON      `json:"domains"`
	Xen       *xenJSON          `json:"xen"`
	Processes []ProcessJSON     `json:"processes"`
	Problems  []string          `json:"problems"`
}

// SizedRegionJSON is a region, with the size that it should have if it is too small.
type SizedRegionJSON struct {
	RegionJSON
	WantedSize *int64 `json:"wanted_size_bytes"`
}

type domainJSON struct {
	Name              string     `json:"name"`
	UUID              string     `json:"uuid"`
	State             virt.State `json:"state"`
	Drained           bool       `json:"drained"`
	Regions           []string   `json:"regions"`
	MissingInterlocks []string   `json:"missing_interlocks"`
}

type xenJSON struct {
	xen.Guest
	Budget *int64      `json:"budget_bytes"`
	Free   *int64      `json:"free_bytes"`
	Guests []xen.Guest `json:"guests"`
}

type ProcessJSON struct {
	Guest    string           `json:"guest"`
	PID      int              `json:"pid"`
	Command  string           `json:"command"`
	Rank     string           `json:"rank"`
	Held     map[string]int64 `json:"held_bytes"`
	Holds    []string         `json:"holds"`
	Obstacle string           `json:"obstacle"`
	Links    []LinkJSON       `json:"links"`
}

// LinkJSON is a row of a process's status, but omits no field when it is zero.
type LinkJSON struct {
	Peer           string `json:"peer"`
	Shared         int    `json:"shm"`
	TCP            int    `json:"tcp"`
	Backend        string `json:"backend"`
	Why            string `json:"why"`
	SharedSent     uint64 `json:"shm_sent"`
	SharedReceived uint64 `json:"shm_received"`
	TCPSent        uint64 `json:"tcp_sent"`
	TCPReceived    uint64 `json:"tcp_received"`
}

func SnapshotToJSON(s inventory.Snapshot) SnapshotJSON {
	out := SnapshotJSON{s.Time, []SizedRegionJSON{}, []domainJSON{}, nil, []ProcessJSON{}, s.Problems()}
	for _, r := range s.Readable() {
		region := SizedRegionJSON{RegionJSON: RegionToJSON(asTheHostKnows(s, r))}
		if shortage, short := s.ShortageOf(r); short {
			region.WantedSize = &shortage.Size
		}
		out.Regions = append(out.Regions, region)
	}
	for _, d := range s.Domains() {
		out.Domains = append(out.Domains, domainJSON{d.Name, uuidText(d.UUID), d.State, d.Drained, append([]string{}, d.Regions()...), append([]string{}, d.Unguarded...)})
	}
	if x := s.Xen; x != nil && x.Known {
		out.Xen = &xenJSON{Guest: x.Guest, Guests: append([]xen.Guest{}, x.Guests...)}
		if x.HasBudget() {
			out.Xen.Budget, out.Xen.Free = &x.Budget.Total, &x.Budget.Free
		}
	}
	for _, p := range s.Processes {
		links := []LinkJSON{}
		for _, row := range p.Links {
			links = append(links, LinkJSON(row))
		}
		out.Processes = append(out.Processes, ProcessJSON{p.Guest, p.PID, p.Command, p.Label, p.Held, append([]string{}, p.Holds...), p.Obstacle, links})
	}
	return out
}

// JSON prints any value, indented.
func JSON(w io.Writer, value any) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(value)
}

// CreatedJSON is the report of xsctl region create.
type CreatedJSON struct {
	Path    string `json:"path"`
	Size    int64  `json:"size_bytes"`
	Created bool   `json:"created"`
}

// ReclaimedJSON is the report of xsctl region reclaim.
type ReclaimedJSON struct {
	Guest GuestJSON `json:"reclaimed"`
	Freed int64     `json:"freed_bytes"`
}

// DoctorJSON is the report of xsctl doctor.
type DoctorJSON struct {
	Healthy bool           `json:"healthy"`
	Checks  []doctor.Check `json:"checks"`
}
