package main

import (
	"github.com/xensock/xensock/grant"
)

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
