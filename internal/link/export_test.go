package link

import (
	"cmp"
	"context"

	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/rings"
)

// The product moves all of a process's links at once, through the pool. These methods let
// a test move one. The program in testdata/cport is built with this file too.

// Withdraw moves the link to TCP and gives up its pages, until Upgrade.
func (l *Link) Withdraw(ctx context.Context) error { return l.roundFor(ctx, wantTCP) }

// Upgrade tries for new rings. Status tells the outcome.
func (l *Link) Upgrade(ctx context.Context) error { return l.roundFor(ctx, wantRings) }

// roundFor connects the link, and waits for a round in which this end has the want.
func (l *Link) roundFor(ctx context.Context, w want) error {
	l.Connect()
	// The channel of news holds one, so the second goes in only once the round is over.
	return cmp.Or(tell(ctx, l, l.switcher.wants, w), tell(ctx, l, l.switcher.news, struct{}{}), tell(ctx, l, l.switcher.news, struct{}{}))
}

func tell[T any](ctx context.Context, l *Link, c chan<- T, value T) error {
	select {
	case c <- value:
		return nil
	case <-l.Entered(Ended):
		return l.life.err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Rings may be called only while no round is under way.
func (l *Link) Rings() *rings.Pair { return l.transport.Load().rings }

// StopSending and StopReceiving are the first steps of a switch.
func (l *Link) StopSending()   { l.stopSending() }
func (l *Link) StopReceiving() { l.transport.Load().stopReceiving() }

// AttachIdle is Attach for a link that never gets its goroutine.
func (l *Link) AttachIdle(channel control.Channel) {
	l.life.enter(Connecting)
	l.Attach(channel, frame.ResumeVersion)
	l.switcher.transport = l.transport.Load()
	l.switcher.transport.monitor.Stop()
}

// MoveToTCP ends a round of an idle link, which must have received the peer's marker.
func (l *Link) MoveToTCP() error { return l.switcher.move(TCP, nil, "") }
