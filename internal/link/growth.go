package link

import (
	"sync/atomic"

	"github.com/xensock/xensock/grant"
)

// firstRingSize is small so that cost follows the peers that are talking.
const firstRingSize = 16 << 10

// allowGrowth needs the link's mutex.
func (l *Link) allowGrowth() {
	var may uint32
	if l.port.Writer.Size() < l.cfg.RingSize && !l.stunted.Load() {
		may = 1
	}
	l.port.MayGrow.Store(may)
}

// ringSize is the size of sending ring to try for.
func (l *Link) ringSize() int {
	size := min(firstRingSize, l.cfg.RingSize)
	if l.rings == nil {
		return size
	}
	if l.port.MayGrow.Load() == 1 {
		return l.rings.size
	}
	space := l.rings.backend.Space()
	size = min(l.cfg.RingSize, l.traits.growth*l.rings.size)
	for size > l.rings.size && !l.affords(space, size) {
		size /= 2
	}
	return size
}

// A ring that outgrows a core's own cache is faster still, but only a rank's first
// few busy links get one, and only from a quarter of the space.
const ampleRingSize, maxAmpleRings = 256 << 10, 8

// ampleRings counts this process's rings above ampleRingSize.
var ampleRings atomic.Int32

func (l *Link) ample(size int) bool { return l.traits.rationed && size > ampleRingSize }

func (l *Link) affords(space grant.Space, size int) bool {
	if l.ample(size) {
		return ampleRings.Load() < maxAmpleRings && space.Free-int64(size) >= space.Total-space.Total/4
	}
	return leavesHalf(space, size)
}

// overgrown reports whether less than half of the space will be free once next,
// which is offered already, has replaced the link's rings.
func (l *Link) overgrown(next *rings) bool {
	space := next.backend.Space()
	if old := l.rings; old.backend == next.backend {
		space.Free += int64(ringOffset + old.size)
		// Only in a region do the peer's pages come from the same space.
		if old.via.Kind == grant.Region {
			space.Free += int64(ringOffset + len(old.in.Data))
		}
	}
	return !leavesHalf(space, 0)
}

// leavesHalf is the rule for growth, for the sake of links that do not exist yet.
func leavesHalf(space grant.Space, size int) bool { return space.Free-int64(size) >= space.Total/2 }
