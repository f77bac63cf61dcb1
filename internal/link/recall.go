package link

import (
	"context"
	"errors"
	"sync/atomic"
)

// A Recall ends a wait for a message on behalf of somebody who does not have the
// waiter's context. Its zero value is ready.
type Recall struct{ due atomic.Bool }

// Recv is l.Recv, but gives ErrNotReady once after each Interrupt.
func (r *Recall) Recv(ctx context.Context, l *Link) (m Incoming, err error) {
	if ended := l.awaitRecord(ctx, func() bool {
		m, err = l.TryRecv()
		return !errors.Is(err, ErrNotReady) || r.due.Load() && r.due.Swap(false)
	}); ended != nil {
		return m, ended
	}
	return m, err
}

// Interrupt ends the current or next wait on l.
func (r *Recall) Interrupt(l *Link) {
	r.due.Store(true)
	l.hintReceiver()
}
