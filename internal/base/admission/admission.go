// Package admission limits the connections that have yet to finish their handshake, in such a
// way that clients which stall cannot keep the others out.
package admission

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

// A Limiter has a fixed number of slots, each for one handshake. When all are taken,
// a newcomer evicts the oldest handshake, once that has had its grace period.
type Limiter struct {
	slots int
	grace time.Duration
	freed chan struct{} // is notified when a handshake gives up its slot

	mu         sync.Mutex
	handshakes list.List // holds values of type handshake, the oldest first
}

type handshake struct {
	began time.Time
	evict context.CancelFunc
}

// New returns a limiter whose slots are all free.
func New(slots int, grace time.Duration) *Limiter {
	return &Limiter{slots: slots, grace: grace, freed: make(chan struct{}, 1)}
}

// Enter waits for a slot, for one grace period at most. The context that it returns ends when
// ctx does, or when the handshake is evicted. The caller must call leave when the handshake is
// over.
func (l *Limiter) Enter(ctx context.Context) (admitted context.Context, leave func()) {
	admitted, evict := context.WithCancel(ctx)
	for admitted.Err() == nil {
		slot, wait := l.tryEnter(evict)
		if slot != nil {
			return admitted, func() {
				evict()
				l.mu.Lock()
				defer l.mu.Unlock()
				l.handshakes.Remove(slot)
				syncx.Notify(l.freed)
			}
		}
		select {
		case <-time.After(wait):
		case <-l.freed:
		case <-admitted.Done():
		}
	}
	return admitted, evict
}

// tryEnter returns a slot, or else what is left of the oldest handshake's grace period.
func (l *Limiter) tryEnter(evict context.CancelFunc) (*list.Element, time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.handshakes.Len() == l.slots {
		oldest := l.handshakes.Front()
		if wait := l.grace - time.Since(oldest.Value.(handshake).began); wait > 0 {
			return nil, wait
		}
		l.handshakes.Remove(oldest).(handshake).evict()
	}
	return l.handshakes.PushBack(handshake{time.Now(), evict}), 0
}
