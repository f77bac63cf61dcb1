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
func (l *Link) ringSize(backend grant.Backend) int {
	size := min(firstRingSize, l.cfg.RingSize)
	if l.rings == nil {
		return size
	}
	if l.port.MayGrow.Load() == 1 {
		return l.rings.size
	}
	space := backend.Space()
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

// leavesHalf is the rule for growth, for the sake of links that do not exist yet.
func leavesHalf(space grant.Space, size int) bool { return space.Free-int64(size) >= space.Total/2 }
