package grant

import (
	"fmt"
	"slices"

	"github.com/xensock/xensock/internal/bytesize"
)

// maxRegions is the most that a process opens, and that an address record lists.
const maxRegions = 16

// OpenRegions is [OpenRegion], but an empty path stands for every region of this
// guest that the process may open, up to 16. The first is the one that
// OpenRegion gives. There may be both back ends and an error about others.
//
// Unless share is zero, it is the most bytes that the process may have on offer
// in each region.
func OpenRegions(path string, share int64) ([]Backend, error) {
	g, err := thisGuest()
	if err != nil {
		return nil, err
	}
	return g.openAll(path, share)
}

// RegionDevices lists this guest's devices that may hold a region, in the order
// in which they are tried. It opens none of them.
func RegionDevices() []string {
	return (&guest{pciDevices: pciDevices, daxDevices: daxBus}).devices()
}

func (g *guest) openAll(path string, share int64) (all []Backend, failure error) {
	if share < 0 {
		return nil, fmt.Errorf("a share of a region cannot be %d bytes: use 0 for no limit", share)
	}
	add := func(path string) {
		r, err := g.open(path)
		switch {
		case err != nil:
			if failure == nil {
				failure = err
			}
		case slices.ContainsFunc(all, func(b Backend) bool { return b.Identity().Scope == r.tables.id }):
			_ = r.Close() // one file, attached twice
		default:
			r.share = share
			all = append(all, r)
		}
	}
	if path == "" {
		if devices := g.devices(); len(devices) > 1 {
			for _, device := range devices {
				// What cannot even be read is another group's.
				if len(all) < maxRegions && hasMagic(device) {
					add(device)
				}
			}
		}
	}
	if len(all) == 0 {
		failure = nil
		add(path)
	}
	return all, failure
}

// checkShare needs r.mu.
func (r *region) checkShare(pages int) error {
	if size := int64(pages) * PageSize; r.share != 0 && size > r.share-r.offered {
		return explain(ErrNoSpace, "%v: this process has %s of region %s, and %s more would exceed its share of %s (raise btl_xensock_region_share, or Config.RegionShare)",
			ErrNoSpace, bytesize.Format(r.offered), r.tables.path, bytesize.Format(size), bytesize.Format(r.share))
	}
	return nil
}

// withinShare scales a region's space down to the share, so that a caller who
// leaves a part of it free leaves that part of both. It needs r.mu.
func (r *region) withinShare(s Space) Space {
	if r.share == 0 || r.share >= s.Total {
		return s
	}
	scaled := s.Free / PageSize * r.share / (s.Total / PageSize)
	return Space{Total: r.share, Free: min(scaled, r.share-r.offered)}
}
