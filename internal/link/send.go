package link

import (
	"context"
	"errors"
	"fmt"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/ringbuf"
)

// Outgoing is a message on its way out: Head followed by Body.
type Outgoing struct {
	Tag        ringbuf.Tag
	Head, Body []byte
	// Sent counts the bytes that have gone. Once it is above 0, the message must
	// be finished before another is begun.
	Sent int
}

func (m *Outgoing) length() int { return len(m.Head) + len(m.Body) }

// piece returns the next record's worth of the message.
func (m *Outgoing) piece(limit int) (head, body []byte, flags ringbuf.Flags) {
	end, split := min(m.Sent+limit, m.length()), len(m.Head)
	if m.Sent > 0 {
		flags |= ringbuf.Continued
	}
	if end < m.length() {
		flags |= ringbuf.More
	}
	return m.Head[min(m.Sent, split):min(end, split)], m.Body[max(m.Sent-split, 0):max(end-split, 0)], flags
}

// TrySend sends as much of m as it can without waiting. It returns nil once all
// has been copied, and ErrNotReady if it must be called again.
func (l *Link) TrySend(m *Outgoing) error {
	if m.length() > MaxMessage {
		return fmt.Errorf("a message of %d bytes: the limit is %d", m.length(), MaxMessage)
	}
	if l.port.Out.enter() {
		return l.writeRing(m)
	}
	return l.sendOffRing(m)
}

func (l *Link) sendOffRing(m *Outgoing) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch l.out {
	case TCP:
		return l.writeChannel(m)
	case Closed:
		if l.err != nil {
			return l.err
		}
	default:
		l.connectLocked()
	}
	return ErrNotReady
}

// Send sends m, sleeping where it must. If ctx ends first, m.Sent tells how far it got.
func (l *Link) Send(ctx context.Context, m *Outgoing) (err error) {
	if ended := l.awaitRoom(ctx, func() bool {
		err = l.TrySend(m)
		return !errors.Is(err, ErrNotReady)
	}); ended != nil {
		return ended
	}
	return err
}

// writeRing starts inside the gate, and leaves it.
func (l *Link) writeRing(m *Outgoing) error {
	w := &l.port.Writer
	limit := ringbuf.MaxPayload(w.Size())
	if m.length() > limit {
		// Short pieces let the reader copy one while the next is written.
		limit /= 2
		l.askToGrow()
	}
	var err error
	for more := true; more && err == nil; {
		head, body, flags := m.piece(limit)
		var room []byte
		if room, err = w.Reserve(len(head) + len(body)); err == nil {
			copy(room[copy(room, head):], body)
			w.Commit(m.Tag, flags, len(room))
			m.Sent, more = m.Sent+len(room), flags&ringbuf.More != 0
		}
	}
	return l.leaveWriting(err)
}

func (l *Link) askToGrow() {
	if l.port.MayGrow.Load() == 1 && l.port.MayGrow.CompareAndSwap(1, 0) {
		l.port.Switching.Store(1)
		syncx.Notify(l.grow)
	}
}

// leaveWriting leaves the gate, given the ring's last error.
func (l *Link) leaveWriting(err error) error {
	full := err != nil && errors.Is(err, ringbuf.ErrFull)
	if full {
		l.askToGrow()
	}
	wake := l.port.Writer.WakeWanted()
	l.port.Out.leave()
	if wake {
		l.wakePeer()
	}
	if full {
		return ErrNotReady
	} else if err != nil {
		l.fail(err)
		return l.wrap(err)
	}
	return nil
}

func (l *Link) writeChannel(m *Outgoing) error {
	l.takeOut()
	credit := &l.port.Lease.Credit
	for {
		head, body, flags := m.piece(maxFrameBody)
		n := len(head) + len(body)
		if len(l.wire.output) > 0 || credit.Load() < uint64(frameHeader+n) {
			return ErrNotReady
		}
		credit.Add(-uint64(frameHeader + n)) // first, as C may read the repayment at once
		l.sendFrame(frameData, m.Tag, flags, head, body)
		l.status.TCP.Sent += uint64(n)
		m.Sent += n
		if flags&ringbuf.More == 0 {
			return nil
		}
	}
}
