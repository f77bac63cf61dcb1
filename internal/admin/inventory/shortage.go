package inventory

import (
	"fmt"
	"slices"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/shm/region"
)

// SpaceForRings returns the region's space as the rules for the growth of rings see it, which
// is without its areas.
func (r Region) SpaceForRings() grant.Space {
	return grant.Space{Free: r.Space.Free, Total: r.Space.Total - region.AreaBytes(r.RegionStatus)}
}

// A Shortage says why a region is too small, and what to do about it.
type Shortage struct {
	Size   int64 // that it should have
	Advice string
}

// ShortageOf reports whether a region is too small, either for a job on all its guests' CPUs, or
// for what runs now.
func (s Snapshot) ShortageOf(r Region) (Shortage, bool) {
	var cpus []int
	for _, d := range s.Domains() {
		if slices.Contains(d.Regions(), r.Path) {
			cpus = append(cpus, d.CPUs)
		}
	}
	var size int64
	var why string
	if wanted := virt.SizeFor(cpus); r.Record != nil && wanted > max(r.Size, virt.DefaultSize) {
		size, why = wanted, "for a job on all its guests' CPUs"
	}
	if r.Formatted && !rings.CanGrowIn(r.SpaceForRings()) {
		size, why = min(max(size, 2*r.Size), virt.MaxSize), "for what runs now: less than half is free, so no ring can grow"
	}
	if size <= r.Size || r.Former {
		return Shortage{}, false
	}
	cure := "Give its guests a larger one; on a libvirt host, xsctl resize does that"
	if r.Record != nil && !r.Record.Kept {
		cure = "Run " + r.Record.ResizeCommand(size)
	}
	return Shortage{size, fmt.Sprintf("This region is too small %s. %s.", why, cure)}, true
}
