package link

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/ringbuf"
)

// A State is how far a link has come. It only ever increases.
//
//	Dormant -> Connecting -> Negotiating -> Open
//	               |              |          |
//	               +--------------+----------+--> Ended
type State uint8

// The states.
const (
	Dormant     State = iota // it has carried letters at most, and has no goroutine
	Connecting               // it waits for a connection, from either end
	Negotiating              // it has adopted one, and its first round is choosing a path
	Open                     // messages flow, and later rounds may change the path
	Ended                    // it has given everything back, but what had arrived can be read
)

// A lifecycle is a link's state, and the cause of its end.
type lifecycle struct {
	// These never change.
	peer    string // the name by which errors call the peer
	entered [Ended + 1]chan struct{}
	// Anybody may call fail, with any lock held. It ends ctx, upon which the link's own
	// goroutine gives everything back and publishes the error.
	ctx  context.Context
	fail context.CancelCauseFunc

	// backend is that of the rings, if there are any. Its loss can explain a failure.
	backend atomic.Pointer[pool.Ref]
	final   atomic.Pointer[error]

	mu    sync.Mutex
	state State
}

func (l *lifecycle) init(peer string) {
	l.peer = peer
	l.ctx, l.fail = context.WithCancelCause(context.Background())
	for state := Connecting; state <= Ended; state++ {
		l.entered[state] = make(chan struct{})
	}
}

func (l *lifecycle) is(state State) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state == state
}

func (l *lifecycle) enter(state State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enterLocked(state)
}

func (l *lifecycle) enterLocked(state State) {
	l.state = state
	close(l.entered[state])
}

// publish sets the error that the link's users get from now on.
func (l *lifecycle) publish(cause error) { l.final.Store(new(l.wrap(cause))) }

// err returns the published error, or nil.
func (l *lifecycle) err() error {
	if final := l.final.Load(); final != nil {
		return *final
	}
	return nil
}

// wrap adds the peer's name to a cause. Unwrapping the result once takes it off again.
func (l *lifecycle) wrap(cause error) error {
	// A busy link finds its ring wiped before the pool notices that the region is gone.
	if errors.Is(cause, ringbuf.ErrCorrupt) {
		if lost := l.backend.Load().LostRegion(); lost != nil {
			cause = fmt.Errorf("%w: %w", lost, cause)
		}
	}
	return fmt.Errorf("link to %s: %w", l.peer, cause)
}
