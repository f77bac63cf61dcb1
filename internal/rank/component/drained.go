package component

import (
	"errors"
	"slices"
	"strings"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/shm/region"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/modex"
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
		c.Self.Wait = modex.WaitsForXen
	}
}

// waitForRegion says whether the rank may get a region that the set lacks.
func (c *Component) waitForRegion(set pool.Set) modex.Wait {
	// A region that is named by its place in sysfs goes and comes with its device.
	usesDevice := c.settings.Region == "" || strings.HasPrefix(c.settings.Region, "/sys/")
	switch {
	case slices.Contains(set.Awaited, grant.Region):
		return modex.WaitsForRegion
	case !usesDevice || len(grant.RegionDevices()) > 0:
		return modex.NoWait
	case device.WasUnplugged():
		return modex.WaitsForRegion
	case c.Self.Hypervisor == "qemu":
		return modex.MayWaitForRegion
	}
	return modex.NoWait
}

func xenIsDrained() bool {
	backend, err := grant.OpenXen()
	if err == nil {
		backend.Close()
		return true // The drain has just ended.
	}
	return errors.Is(err, grant.ErrDrained)
}
