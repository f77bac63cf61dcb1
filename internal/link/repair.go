package link

import (
	"context"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	// closingPause lets a link that is closing finish, before it takes the peer's hang-up for a cut.
	closingPause = 20 * time.Millisecond
	// While no Wake frame can arrive, the rings are polled. The pause doubles while they are idle.
	minPollPause, maxPollPause = 100 * time.Microsecond, 50 * time.Millisecond
)

// Repair is that of a control.Handler.
func (t *transport) Repair(ctx context.Context) {
	go t.pollRings(ctx)
	go func() {
		if !t.sender.closed.Load() || syncx.Sleep(ctx, closingPause) {
			t.hooks.Redial(ctx)
		}
	}()
}

// pollRings stands in for the peer's Wake frames until ctx ends.
func (t *transport) pollRings(ctx context.Context) {
	var moved uint64
	pause := minPollPause
	for syncx.Sleep(ctx, pause) {
		status := t.sender.senderStatus()
		if status.Path == Shared {
			t.wake()
		}
		before := moved
		moved = status.Shared.Sent + t.inbox.ringBytes()
		pause = min(2*pause, maxPollPause)
		if moved != before {
			pause = minPollPause
		}
	}
}

// alive reports whether the peer's guest has shown life off the connection since the last call.
func (t *transport) alive() bool {
	if t.hooks.Answering == nil {
		return false
	}
	before := t.ringBytesSeen
	t.ringBytesSeen = t.inbox.ringBytes()
	return t.ringBytesSeen != before || t.hooks.Answering()
}
