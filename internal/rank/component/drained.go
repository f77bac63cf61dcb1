package component

import (
	"errors"
	"slices"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/region"
)

// publishDrained enters in the record the back ends that only a drain keeps from this rank.
// A peer is given to a BTL for good, and its link is to take shared memory after the drain.
func (c *Component) publishDrained() {
	if c.faults == "" {
		return
	}
	none := grant.Identity{}
	if slices.Contains(c.settings.Backends, grant.Region) {
		for _, id := range region.This().Drained(c.settings.Region) {
			if len(c.Self.Regions) < region.MaxOpen && !slices.Contains(c.Self.Regions, id) {
				c.publish(grant.Identity{Kind: grant.Region, Scope: id}, none)
			}
		}
	}
	if slices.Contains(c.settings.Backends, grant.Xen) && !c.HasXen && xenIsDrained() {
		c.publish(grant.Identity{Kind: grant.Xen}, none)
	}
}

func xenIsDrained() bool {
	backend, err := grant.OpenXen()
	if err == nil {
		backend.Close()
		return true // The drain has just ended.
	}
	return errors.Is(err, grant.ErrDrained)
}
