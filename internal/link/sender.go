package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/rings"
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

// Len returns the length of the whole message.
func (m *Outgoing) Len() int { return len(m.Head) + len(m.Body) }

// piece returns the next record's worth of the message.
func (m *Outgoing) piece(limit int) (head, body []byte, flags ringbuf.Flags) {
	end := min(m.Sent+limit, m.Len())
	if m.Sent > 0 {
		flags |= ringbuf.Continued
	}
	if end < m.Len() {
		flags |= ringbuf.More
	}
	split := len(m.Head)
	head = m.Head[min(m.Sent, split):min(end, split)]
	body = m.Body[max(m.Sent-split, 0):max(end-split, 0)]
	return head, body, flags
}

// A Sender writes records to a link's ring or connection. Its exported methods are for
// one goroutine at a time. That goroutine takes no lock on the ring, where the gate
// keeps the switcher out.
type Sender struct {
	// These never change.
	parts
	postOrConnect func(Outgoing) bool // sends a letter, or else starts a Dormant link
	full          chan struct{}       // tells the switcher that the ring has been full

	// growthBlocked is set while the last offers could not be mapped. Growth is then not
	// tried again and again, because Xen is slow to take back grants that end that way.
	growthBlocked atomic.Bool
	// closed is set once either end is known to close the link, so that room will never come.
	closed atomic.Bool

	mu         sync.Mutex // keeps data on TCP, pings and markers in order
	conn       *control.Conn
	path       Path
	markerSent bool   // the first marker has gone, so the peer may have opened its end
	status     Status // its only count is of the bytes sent through earlier rings
}

// TrySend sends as much of m as it can without waiting. It returns nil once all has been
// copied, and ErrNotReady if it must be called again.
func (s *Sender) TrySend(m *Outgoing) error {
	if m.Len() > MaxMessage {
		return fmt.Errorf("a message of %d bytes: the limit is %d", m.Len(), MaxMessage)
	}
	if s.fast.Out.Enter() {
		return s.writeRing(m)
	}
	return s.trySendOnTCP(m)
}

// Send sends m, and sleeps where it must. If ctx ends first, m.Sent tells how far it got.
func (s *Sender) Send(ctx context.Context, m *Outgoing) (err error) {
	ended := s.sleeper.AwaitRoom(ctx, func() bool {
		err = s.TrySend(m)
		return !errors.Is(err, ErrNotReady)
	})
	if ended != nil {
		return ended
	}
	return err
}

// writeRing is called inside the gate, and leaves it.
func (s *Sender) writeRing(m *Outgoing) error {
	ring := &s.fast.Writer
	limit := ring.MaxPayload()
	if m.Len() > limit {
		// Short pieces let the reader copy one while the next is written.
		limit /= 2
		s.askToGrow()
	}
	for {
		head, body, flags := m.piece(limit)
		room, err := ring.Reserve(len(head) + len(body))
		if err != nil {
			return s.leaveAfter(err)
		}
		copy(room, head)
		copy(room[len(head):], body)
		ring.Commit(m.Tag, flags, len(room))
		m.Sent += len(room)
		if flags&ringbuf.More == 0 {
			s.leaveRing()
			return nil
		}
	}
}

// PutRecord is the short cut of a stream. It sends p as one record if the ring has room for it
// now. Otherwise it does nothing and reports false.
func (s *Sender) PutRecord(p []byte) bool {
	if !s.fast.Out.Enter() {
		return false
	}
	if !s.fast.Writer.Put(0, p) {
		s.fast.Out.Leave()
		return false
	}
	s.leaveRing()
	return true
}

// Reserve returns room in the ring for the next size bytes of a stream or fewer, and the
// size of the ring. Commit must follow. Without a ring, it returns no room and no error.
func (s *Sender) Reserve(size int) (room []byte, ringSize int, err error) {
	if !s.fast.Out.Enter() {
		return nil, 0, nil
	}
	ringSize = s.fast.Writer.Size()
	room, err = s.fast.Writer.Reserve(min(size, rings.LongestRecord(ringSize)))
	if err != nil {
		return nil, 0, s.leaveAfter(err)
	}
	return room, ringSize, nil
}

// Commit sends the first n bytes of the room that Reserve has given. n may be 0.
func (s *Sender) Commit(n int) {
	if n > 0 {
		s.fast.Writer.Commit(0, 0, n)
	}
	s.leaveRing()
}

// leaveRing leaves the gate, and wakes a reader that has asked.
func (s *Sender) leaveRing() {
	wake := s.fast.Writer.WakeWanted()
	s.fast.Out.Leave()
	if wake {
		s.sleeper.WakePeer()
	}
}

// leaveAfter is leaveRing after an error of the ring. It returns the error for the caller.
func (s *Sender) leaveAfter(err error) error {
	defer s.leaveRing()
	if errors.Is(err, ringbuf.ErrFull) {
		s.askToGrow()
		return ErrNotReady
	}
	s.life.fail(err)
	return s.life.wrap(err)
}

func (s *Sender) askToGrow() {
	if s.fast.MayGrow.Load() == 1 && s.fast.MayGrow.CompareAndSwap(1, 0) {
		s.fast.Switching.Store(1)
		syncx.Notify(s.full)
	}
}

// trySendOnTCP is TrySend, but gives ErrNotReady unless the path is TCP or m can go as a letter.
func (s *Sender) trySendOnTCP(m *Outgoing) error {
	s.mu.Lock()
	if s.path != TCP {
		s.mu.Unlock()
		posted := s.postOrConnect(*m)
		if posted {
			m.Sent = m.Len()
			return nil
		}
		return cmp.Or(s.life.err(), ErrNotReady)
	}
	defer s.mu.Unlock()
	for {
		head, body, flags := m.piece(frame.MaxBody)
		if !s.conn.SendData(m.Tag, flags, head, body) {
			return ErrNotReady
		}
		m.Sent += len(head) + len(body)
		if flags&ringbuf.More == 0 {
			return nil
		}
	}
}

// Blocked explains a lack of room. It returns ErrNotReady unless room will never come.
// TrySend reports a failure only once the link has been released. That could be too late,
// because the release waits for any record that this very goroutine is still reading.
func (s *Sender) Blocked() error {
	// This is read first, so that a close that came before the failure is seen.
	failed := s.life.ctx.Err() != nil
	switch {
	case s.life.err() != nil:
		return s.life.err()
	case s.closed.Load():
		return s.life.wrap(ErrClosed)
	case failed:
		return s.life.wrap(context.Cause(s.life.ctx))
	}
	return ErrNotReady
}

// LendOut lets C write to the socket if the path is TCP. Any goroutine may call it.
func (s *Sender) LendOut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.path == TCP {
		s.conn.LendOut()
	}
}

func (s *Sender) useConn(conn *control.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conn = conn
}

// stopSending closes the path, and waits until the sender has left the ring or the socket.
func (s *Sender) stopSending() {
	s.mu.Lock()
	onRing := s.path == Shared
	s.path = Pending
	s.conn.ReclaimOut()
	s.fast.Out.Close()
	s.mu.Unlock()
	if onRing {
		s.fast.Out.WaitEmpty()
	}
}

// startSending sends the marker that ends the old path, and opens the new one. It comes
// after stopSending. next is nil unless the path is Shared.
func (s *Sender) startSending(path Path, next *rings.Pair, why string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A link that has failed withholds its first marker, which would let the peer's Dial
	// succeed. No data may go without that marker.
	if s.markerSent || s.life.ctx.Err() == nil {
		s.sendMarkerLocked(path)
		s.path = path
	}
	s.status.Shared.Sent += s.fast.Writer.Bytes()
	s.fast.Writer = ringbuf.Writer{}
	var events grant.Events
	switch path {
	case Shared:
		s.useRingLocked(next, why)
		events = next.Events
	case TCP:
		s.status = Status{Path: TCP, Why: why, Shared: s.status.Shared}
	}
	// This comes first, so that the new ring's first wake-up takes the new events.
	s.sleeper.UseEvents(events)
	if s.path == Shared {
		s.fast.Out.Open()
	}
	s.sleeper.HintSender()
}

func (s *Sender) sendMarkerLocked(next Path) {
	s.markerSent = true
	body := encodeStep(marker{s.fast.Writer.Position()})
	if next == Closed {
		s.conn.SendLast(frame.Marker, body)
		s.closed.Store(true)
	} else {
		s.conn.Send(frame.Marker, body)
	}
}

func (s *Sender) useRingLocked(next *rings.Pair, why string) {
	old := s.status
	onlyVia := old.Path == Pending || old.OnlyVia && old.Via == next.Via
	s.status = Status{Path: Shared, Why: why, RingSize: next.Size, Shared: old.Shared, Via: next.Via, OnlyVia: onlyVia}
	_ = next.InitWriter(&s.fast.Writer) // the pair has checked the memory
	// If the ring is no larger, a request for growth is either still due or was refused.
	if next.Size > old.RingSize {
		s.allowGrowthLocked()
	}
}

func (s *Sender) allowGrowthLocked() {
	if s.fast.Writer.Size() < s.cfg.RingSize && !s.growthBlocked.Load() {
		s.fast.MayGrow.Store(1)
	} else {
		s.fast.MayGrow.Store(0)
	}
}

// ping tells the peer how far the ring has been written. It also lets a ring that could
// not grow ask again.
func (s *Sender) ping() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var written ringbuf.Position
	if s.path == Shared {
		written = s.fast.Writer.Position()
	}
	s.conn.Ping(uint64(written))
	s.allowGrowthLocked()
}

// failUnlessMarked fails the link if its first marker has not gone, and reports whether it did.
func (s *Sender) failUnlessMarked(cause error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.markerSent {
		return false
	}
	s.life.fail(cause)
	return true
}

func (s *Sender) senderStatus() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := s.status
	status.Shared.Sent += s.fast.Writer.Bytes()
	return status
}
