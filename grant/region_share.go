package grant

import (
	"github.com/xensock/xensock/internal/base/bytesize"
)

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
