package grant

import (
	"fmt"
	"slices"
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
	devices, _ := (&guest{pciDevices: pciDevices, daxDevices: daxBus}).devices() // OpenRegion says why there are none
	return devices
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
		// An error comes up again below.
		if devices, _ := g.devices(); len(devices) > 1 {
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
