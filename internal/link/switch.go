package link

import (
	"context"
	"fmt"

	"github.com/xensock/xensock/internal/shm/pool"
)

// Every change of path is a round, in which both ends take the same steps:
//
//	proposal               what it wants; the stronger want wins
//	offer, verdict         for each common back end, until one works (negotiate.go)
//	marker                 unless the path stays: "my old path ended here" (move.go)
//
// Each step is sent before the peer's is awaited, and both ends draw the same
// conclusion from the two. So it does not matter who begins, or if both do.
// The first upgrade, growth, withdrawal and closing are all rounds.

type want uint8

const (
	wantRings want = iota
	wantTCP
	wantClose
)

type request struct {
	want want
	done chan struct{}
}

// Withdraw moves the link to TCP and gives up its pages, until Upgrade. Neither
// end's sender or receiver takes part. The two let a test move one link; the product
// moves all at once, through the View.
func (l *Link) Withdraw(ctx context.Context) error { return l.ask(ctx, wantTCP) }

// Upgrade tries for new rings. Status tells the outcome.
func (l *Link) Upgrade(ctx context.Context) error { return l.ask(ctx, wantRings) }

// KeepOnTCP makes a dormant link take TCP without offering any pages. If the
// peer has begun to use the link already, its choice stands.
func (l *Link) KeepOnTCP() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.started {
		l.want = wantTCP
	}
}

// ask waits for a round in which this end has the given want.
func (l *Link) ask(ctx context.Context, w want) error {
	l.mu.Lock()
	l.connectLocked()
	l.mu.Unlock()
	r := request{w, make(chan struct{})}
	for requests := l.requests; ; requests = nil {
		select {
		case requests <- r:
		case <-r.done:
			return nil
		case <-l.done:
			return l.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// manage holds rounds until the link ends, and returns the cause.
func (l *Link) manage() error {
	err := l.round(nil)
	if err == nil {
		close(l.settled)
	}
	for err == nil {
		if due, lost := l.roundDue(); lost != nil {
			return lost
		} else if due {
			err = l.round(nil)
			continue
		}
		select {
		case <-l.news:
		case step := <-l.control:
			err = l.round(&step)
		case r := <-l.requests:
			l.want = r.want
			if err = l.round(nil); err == nil {
				close(r.done)
			}
		case <-l.grow:
			if l.rings != nil && l.ringSize() > l.rings.size {
				err = l.round(nil)
			}
			l.port.Switching.Store(0)
		case <-l.alive.Done():
			err = context.Cause(l.alive)
		}
	}
	return err
}

// round takes the peer's proposal, if that is what began it.
func (l *Link) round(first *frame) error {
	l.port.Switching.Store(1)
	defer l.port.Switching.Store(0)
	ref := l.cfg.acquire()
	defer ref.Close()
	mine := l.propose(ref)
	var size int
	if mine.Want == wantRings {
		l.tried = ref.Generation
		// Once the peer has the proposal it offers a new ring, and its two would hide the free space.
		size = l.ringSize()
	}
	l.sendStep(frameProposal, mine)
	var theirs proposal
	if err := l.recvStep(frameProposal, first, &theirs); err != nil {
		return err
	}
	l.peerFixed.Store(theirs.Fixed)
	switch max(mine.Want, theirs.Want) {
	case wantRings:
		return l.upgrade(ref, mine, theirs, size)
	case wantTCP:
		// Rings may be withdrawn, but not done without, nor where they admit the peer.
		if l.cfg.admit != nil || l.cfg.RequireShared && l.Status().Path == Pending {
			return fmt.Errorf("%w: the peer asks for TCP", ErrNotShared)
		}
		return l.move(TCP, nil, "the rings were withdrawn")
	case wantClose:
		if err := l.move(Closed, nil, ""); err != nil {
			return err
		}
		return l.linger()
	}
	return fmt.Errorf("%w: a proposal of unknown kind %d", ErrProtocol, theirs.Want)
}

func (l *Link) upgrade(ref *pool.Ref, mine, theirs proposal, size int) error {
	next, trouble, err := l.negotiate(ref, mine, theirs, size)
	switch {
	case err != nil:
		return err
	case next != nil:
		return l.move(Shared, next, next.why)
	case l.rings != nil:
		return nil // the old rings will do
	case l.Status().Path != Pending:
		return l.move(TCP, nil, trouble.why) // it was on TCP, and now knows why
	case mine.Require || theirs.Require:
		return fmt.Errorf("%w: %s", ErrNotShared, trouble.why)
	}
	if warn := l.cfg.Warn; trouble.ours && warn != nil {
		warn(fmt.Sprintf("using TCP to %s: %s", l.name, trouble.own))
	}
	return l.move(TCP, nil, trouble.why)
}
