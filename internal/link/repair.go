package link

import (
	"context"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	// repairInterval keeps a path that cuts every connection from taking a whole core.
	repairInterval = 5 * time.Millisecond
	// closingPause lets a link that is closing finish, before it takes the peer's hang-up for a cut.
	closingPause = 20 * time.Millisecond
	// While no Wake frame can arrive, the rings are polled. The pause doubles while they are idle.
	minPollPause, maxPollPause = 100 * time.Microsecond, 50 * time.Millisecond
)

// Repair is that of a control.Handler.
func (t *transport) Repair(ctx context.Context) {
	pause := time.Until(t.lastRepair.Add(repairInterval))
	if t.sender.closed.Load() {
		pause = closingPause
	}
	t.lastRepair = time.Now()
	go t.pollRings(ctx)
	go func() {
		if syncx.Sleep(ctx, pause) {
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

// ringMoved reports whether the rings have brought anything since the last call.
func (t *transport) ringMoved() bool {
	before := t.ringBytesSeen
	t.ringBytesSeen = t.inbox.ringBytes()
	return t.ringBytesSeen != before
}
