package rings

import (
	"sync/atomic"

	"github.com/xensock/xensock/grant"
)

const (
	// MinSize is the smallest ring that a link uses.
	MinSize = grant.PageSize
	// FirstSize is small, so that only the peers that are busy cost much memory.
	FirstSize = 16 << 10
	// A ring above LargeSize outgrows a core's own cache, and is faster still. Under a
	// Budget only MaxLarge rings are that large, and they take a quarter of the space at most.
	LargeSize, MaxLarge = 256 << 10, 8
)

// A Budget counts the large rings of the links that share it.
type Budget struct{ large atomic.Int32 }

// Growth decides how large a busy link's sending ring becomes.
type Growth struct {
	// Factor is the most that a ring's size is multiplied by in one round.
	Factor int
	// Budget is nil if large rings are not rationed.
	Budget *Budget
}

// Next returns the size to which a full ring should grow. That is its present size if the
// limit or the space allows no more.
func (g Growth) Next(size, limit int, space grant.Space) int {
	next := min(limit, g.Factor*size)
	for next > size && !g.affords(next, space) {
		next /= 2
	}
	return next
}

func (g Growth) affords(size int, space grant.Space) bool {
	left := space.Free - int64(size)
	if g.Budget.rations(size) {
		return g.Budget.large.Load() < MaxLarge && left >= space.Total-space.Total/4
	}
	return leavesHalf(left, space)
}

func (b *Budget) rations(size int) bool { return b != nil && size > LargeSize }

// leavesHalf is the rule for all growth, for the sake of links that do not exist yet.
func leavesHalf(left int64, space grant.Space) bool { return left >= space.Total/2 }

// CanGrowIn reports whether that rule may still let a ring grow.
func CanGrowIn(space grant.Space) bool { return leavesHalf(space.Free, space) }

// overgrown reports whether p, which is offered already, breaks that rule once it has
// replaced old.
func (p *Pair) overgrown(old *Pair) bool {
	space := p.Backend.Space()
	left := space.Free
	if old.Backend == p.Backend {
		left += int64(DataOffset + old.Size)
		// Only in a region do the peer's pages come from the same space.
		if old.Via.Kind == grant.Region {
			left += int64(DataOffset + len(old.In.Data))
		}
	}
	return !leavesHalf(left, space)
}
