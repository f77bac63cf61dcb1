package main

import (
	"time"

	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/sys/xen"
)

type surveyJSON struct {
	Time      time.Time     `json:"time"`
	Regions   []regionJSON  `json:"regions"`
	Domains   []domainJSON  `json:"domains"`
	Xen       *xenJSON      `json:"xen"`
	Processes []processJSON `json:"processes"`
	Problems  []string      `json:"problems"`
}

type domainJSON struct {
	Name    string     `json:"name"`
	UUID    string     `json:"uuid"`
	State   virt.State `json:"state"`
	Drained bool       `json:"drained"`
	Regions []string   `json:"regions"`
}

type xenJSON struct {
	xen.Guest
	Budget *int64      `json:"budget_bytes"`
	Free   *int64      `json:"free_bytes"`
	Guests []xen.Guest `json:"guests"`
}

type processJSON struct {
	Guest    string           `json:"guest"`
	PID      int              `json:"pid"`
	Command  string           `json:"command"`
	Rank     string           `json:"rank"`
	Held     map[string]int64 `json:"held_bytes"`
	Holds    []string         `json:"holds"`
	Obstacle string           `json:"obstacle"`
	Links    []linkJSON       `json:"links"`
}

// linkJSON is a card.Row that leaves out no field.
type linkJSON struct {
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

func surveyToJSON(s inventory.Survey) surveyJSON {
	out := surveyJSON{s.Time, []regionJSON{}, []domainJSON{}, nil, []processJSON{}, s.Problems()}
	for _, r := range s.Readable() {
		out.Regions = append(out.Regions, regionToJSON(named(s, r)))
	}
	for _, d := range s.Domains() {
		out.Domains = append(out.Domains, domainJSON{d.Name, uuidText(d.UUID), d.State, d.Drained, append([]string{}, d.Regions()...)})
	}
	if x := s.Xen; x != nil && x.Known {
		out.Xen = &xenJSON{Guest: x.Guest, Guests: append([]xen.Guest{}, x.Guests...)}
		if x.HasBudget() {
			out.Xen.Budget, out.Xen.Free = &x.Budget.Total, &x.Budget.Free
		}
	}
	for _, p := range s.Processes {
		links := []linkJSON{}
		for _, row := range p.Links {
			links = append(links, linkJSON(row))
		}
		out.Processes = append(out.Processes, processJSON{p.Guest, p.PID, p.Command, p.Label, p.Held, append([]string{}, p.Holds...), p.Obstacle, links})
	}
	return out
}
