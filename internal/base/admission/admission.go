// Package admission bounds the callers that have yet to prove themselves, in such a
// way that those who stall cannot keep the others out.
package admission

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

// A Limiter has a fixed number of places. When all are taken, the oldest caller
// makes way for the next, once it has had its turn.
type Limiter struct {
	places int
	turn   time.Duration
	left   chan struct{} // a caller has

	mu      sync.Mutex
	callers list.List // of caller, oldest first
}

type caller struct {
	came  time.Time
	evict context.CancelFunc
}

// New returns an empty lobby.
func New(places int, turn time.Duration) *Limiter {
	return &Limiter{places: places, turn: turn, left: make(chan struct{}, 1)}
}

// Enter waits for a place, for one turn at most. stay ends with ctx, when the
// caller must make way, and with leave, which must be called.
func (l *Limiter) Enter(ctx context.Context) (stay context.Context, leave func()) {
	stay, evict := context.WithCancel(ctx)
	for stay.Err() == nil {
		place, wait := l.take(evict)
		if place != nil {
			return stay, func() {
				evict()
				l.mu.Lock()
				defer l.mu.Unlock()
				l.callers.Remove(place)
				syncx.Notify(l.left)
			}
		}
		select {
		case <-time.After(wait):
		case <-l.left:
		case <-stay.Done():
		}
	}
	return stay, evict
}

// take returns a place, or what is left of the oldest caller's turn.
func (l *Limiter) take(evict context.CancelFunc) (*list.Element, time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if oldest := l.callers.Front(); l.callers.Len() == l.places {
		if wait := l.turn - time.Since(oldest.Value.(caller).came); wait > 0 {
			return nil, wait
		}
		l.callers.Remove(oldest).(caller).evict()
	}
	return l.callers.PushBack(caller{time.Now(), evict}), 0
}
