package link

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/xensock/xensock/internal/backends"
	"github.com/xensock/xensock/ringbuf"
)

// Every change of path is a round, in which both ends take the same steps:
//
//	proposal               what it wants; the stronger want wins
//	offer, verdict         for each common back end, until one works (rings.go)
//	marker                 unless the path stays: "my old path ended here"
//
// Each step is sent before the peer's is awaited, and both ends draw the same
// conclusion from the two. So it does not matter who begins, or if both do.
// The first upgrade, growth, withdrawal and closing are all rounds.

// maxStepsAhead is how many steps a correct peer can send that we have not read:
// its answer to our last, and the one after.
const maxStepsAhead = 2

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

type marker struct {
	// Position is the end of the sender's last record in the old ring, if any.
	Position ringbuf.Position `json:"position"`
}

// Withdraw moves the link to TCP and gives up its pages, until Upgrade. Neither
// end's sender or receiver takes part.
func (l *Link) Withdraw(ctx context.Context) error { return l.ask(ctx, wantTCP) }

// Upgrade tries for new rings. Status tells the outcome.
func (l *Link) Upgrade(ctx context.Context) error { return l.ask(ctx, wantRings) }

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
			if l.rings != nil && l.ringSize(l.rings.backend) > l.rings.size {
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
	loan := l.cfg.borrow()
	defer loan.Close()
	mine := l.propose(loan)
	if mine.Want == wantRings {
		l.tried = loan.Generation
	}
	l.sendStep(frameProposal, mine)
	var theirs proposal
	if err := l.recvStep(frameProposal, first, &theirs); err != nil {
		return err
	}
	l.peerFixed.Store(theirs.Fixed)
	switch max(mine.Want, theirs.Want) {
	case wantRings:
		return l.upgrade(loan, mine, theirs)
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

func (l *Link) upgrade(loan *backends.Loan, mine, theirs proposal) error {
	next, trouble, err := l.negotiate(loan, mine, theirs)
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

// move changes the path: first this end's sending, then, at the peer's marker,
// its receiving.
func (l *Link) move(to Path, next *rings, why string) error {
	l.stopWriting()
	l.startWriting(to, next, why)
	if err := l.followMarker(to, next); err != nil {
		l.stopWriting()
		next.close()
		return err
	}
	l.rings.close()
	if l.rings = next; next != nil {
		l.loan.Store(next.loan)
	} else {
		l.loan.Store(nil)
	}
	return nil
}

func (l *Link) stopWriting() {
	l.mu.Lock()
	inUse := l.out == Shared
	l.out = Pending
	l.takeOut()
	l.port.Out.open.Store(0)
	l.mu.Unlock()
	if inUse {
		l.port.Out.drain()
	}
}

func (l *Link) startWriting(to Path, next *rings, why string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &l.port.Writer
	l.sendControl(frameMarker, encode(marker{w.Position()}))
	l.status.Shared.Sent += w.Bytes()
	*w = ringbuf.Writer{}
	// Before the gate opens, so that the new ring's first wake-up takes its channel.
	l.listenTo(next)
	if next != nil {
		_ = w.Init(next.out) // negotiate has checked the memory
		// Otherwise growth has been asked for, and is either due or was refused.
		if l.rings == nil || next.size > l.rings.size {
			l.allowGrowth()
		}
		l.port.Out.open.Store(1)
	}
	// Nothing follows the last marker, so neither end closes a socket with unread
	// bytes in it, which would reset the connection under the other.
	l.wire.mute = to == Closed
	l.out = to
	if to != Closed {
		l.status.noteRings(next)
		l.status.Path, l.status.Why, l.status.RingSize = to, why, w.Size()
	}
	l.hintSender()
}

func (l *Link) stopReading() {
	l.mu.Lock()
	inUse := l.in == Shared
	l.setInPath(Pending)
	l.port.In.open.Store(0)
	l.mu.Unlock()
	if inUse {
		l.port.In.drain()
	}
	waitUntil(func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.takeIn()
	})
}

// followMarker waits for the end of the peer's old path, and puts what is left
// on it ahead of all that follows.
func (l *Link) followMarker(to Path, next *rings) error {
	var end marker
	if err := l.recvStep(frameMarker, nil, &end); err != nil {
		return err
	}
	l.stopReading()
	r := &l.port.Reader
	var saved []byte
	if l.rings != nil {
		var err error
		if saved, err = saveUnread(r); err != nil {
			return err
		} else if r.Position() != end.Position {
			return fmt.Errorf("%w: its records end at %#x, but the writer stopped at %#x", ringbuf.ErrCorrupt, r.Position(), end.Position)
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.inbox.add(saved)
	if to != TCP && len(l.inbox.held) > 0 {
		return fmt.Errorf("%w: data on the channel while the path is %v", ErrProtocol, to)
	}
	l.inbox.add(l.inbox.held)
	l.inbox.held, l.inbox.holding = nil, false
	l.status.Shared.Received += r.Bytes()
	*r = ringbuf.Reader{}
	if next != nil {
		_ = r.Init(next.in) // negotiate has checked the memory
	}
	l.setInPath(to)
	l.notifyReceiver()
	return nil
}

func (l *Link) setInPath(to Path) {
	if l.node != nil && l.in == TCP {
		l.node.signals.Sockets.Add(^uint32(0))
	}
	if l.in = to; l.node != nil && to == TCP {
		l.node.signals.Sockets.Add(1)
	}
}

// linger waits until the channel has taken the last marker.
func (l *Link) linger() error {
	for {
		l.mu.Lock()
		flushed := len(l.wire.output) == 0
		l.mu.Unlock()
		if flushed {
			return ErrClosed
		}
		select {
		case <-time.After(time.Millisecond):
		case <-l.alive.Done():
			return context.Cause(l.alive)
		}
	}
}

func encode(step any) []byte {
	b, err := json.Marshal(step)
	if err != nil {
		panic(err) // only this package's plain structs come here
	}
	return b
}

func (l *Link) sendStep(kind frameKind, step any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sendControl(kind, encode(step))
}

// recvStep decodes the peer's next step, which is f unless that is nil.
func (l *Link) recvStep(kind frameKind, f *frame, step any) error {
	if f == nil {
		if f = new(frame); l.channel != nil {
			l.channel.Attend()
		}
		select {
		case *f = <-l.control:
		case <-l.alive.Done():
			// What came before the end still counts.
			if len(l.control) == 0 {
				return context.Cause(l.alive)
			}
			*f = <-l.control
		}
	}
	if f.kind != kind {
		return fmt.Errorf("%w: a frame of kind %d where %d was due", ErrProtocol, f.kind, kind)
	}
	if err := json.Unmarshal(f.Payload, step); err != nil {
		return fmt.Errorf("%w: %w", ErrProtocol, err)
	}
	return nil
}

// exchange takes one step of a round.
func exchange[Step any](l *Link, kind frameKind, mine Step) (theirs Step, err error) {
	l.sendStep(kind, mine)
	err = l.recvStep(kind, nil, &theirs)
	return theirs, err
}
