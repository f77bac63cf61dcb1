package lane

import (
	"sync/atomic"

	"github.com/xensock/xensock/internal/link/rings"
)

// words are what the two ends of a lane publish.
type words struct {
	own, peer []atomic.Uint64
	pair      *rings.Pair
	guarded   bool
}

func newWords(pair *rings.Pair) words {
	return words{own: pair.OwnWords(), peer: pair.PeerWords(), pair: pair, guarded: pair.IsGuarded()}
}

// publish sets one of this end's words, unless the pages have become somebody else's.
func (w *words) publish(index int, value uint64) {
	if w.pair.MayWrite() {
		w.own[index].Store(value)
	}
}
