package link

import (
	"context"

	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/rings"
)

// The product moves all of a process's links at once, through the pool. These methods let
// a test move one. The program in testdata/cport is built with this file too.

// Withdraw moves the link to TCP and gives up its pages, until Upgrade.
func (l *Link) Withdraw(ctx context.Context) error {
	return l.OnSwitcher(ctx, func() error { return l.switcher.roundFor(wantTCP) })
}

// Upgrade tries for new rings. Status tells the outcome.
func (l *Link) Upgrade(ctx context.Context) error {
	return l.OnSwitcher(ctx, func() error { return l.switcher.roundFor(wantRings) })
}

// OnSwitcher connects the link, and has its goroutine run a task between two rounds.
func (l *Link) OnSwitcher(ctx context.Context, task func() error) error {
	l.connect()
	done := make(chan struct{})
	reporting := func() error {
		err := task()
		if err == nil {
			close(done)
		}
		return err
	}
	for tasks := l.switcher.tasks; ; tasks = nil {
		select {
		case tasks <- reporting:
		case <-done:
			return nil
		case <-l.Entered(Ended):
			return l.life.err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Connect makes a Dormant link dial.
func (l *Link) Connect() { l.connect() }

// Rings may be called only while no round is under way.
func (l *Link) Rings() *rings.Pair { return l.transport.Load().rings }

// StopSending and StopReceiving are the first steps of a switch.
func (l *Link) StopSending()   { l.stop() }
func (l *Link) StopReceiving() { l.transport.Load().stopReceiving() }

// AttachIdle is Claim and Attach for a link that never gets its goroutine.
func (l *Link) AttachIdle(channel control.Channel) {
	l.life.enter(Negotiating)
	l.Attach(channel, 1)
	l.switcher.transport = l.transport.Load()
	l.switcher.transport.monitor.Stop()
}

// MoveToTCP ends a round of an idle link, which must have received the peer's marker.
func (l *Link) MoveToTCP() error { return l.switcher.move(TCP, nil, "") }
