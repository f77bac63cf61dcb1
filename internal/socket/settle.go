package socket

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/xensock/xensock/internal/socket/lane"
	"github.com/xensock/xensock/internal/sys/tcpstate"
	"github.com/xensock/xensock/ringbuf"
)

// maxLanes is more than a connection has while its rings grow from the least size to the greatest.
const maxLanes = 8

// settleSoon makes the connection act on what has changed: it gives up the lanes that are
// no longer wanted, and wakes its calls. It never waits, and takes no lock.
func (c *Conn) settleSoon() {
	if c.settling.Add(1) > 1 {
		return
	}
	go func() {
		for requests := c.settling.Load(); requests > 0; requests = c.settling.Add(-requests) {
			tcp := c.poll()
			c.writer.settle(tcp)
			c.reader.settle(tcp)
		}
	}()
}

func (w *writer) settle(tcp tcpstate.Readiness) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.notify()
	if w.lane == nil {
		return
	}
	if tcp.Broken {
		w.lane.leave(lane.Closed)
	}
	if w.lane.leaving() {
		w.retire()
	}
}

// retire takes the writer off its lane, if it has one. The caller holds mu.
func (w *writer) retire() {
	s := w.lane
	if s == nil {
		return
	}
	w.lane = nil
	w.full = false
	s.retire()
}

// retire ends the writer's share of the lane.
func (s *shortcut) retire() {
	s.leaving()
	s.Out.Retire()
	// Neither TCP bytes nor a FIN may follow bytes that the ring has lost.
	if err := s.Out.Verify(); err != nil {
		s.conn.distrust(err)
	}
	s.wakeReader()
	s.post(lane.Changed)
	s.letGo()
}

// shut must come before the TCP connection's FIN.
func (w *writer) shut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.notify()
	w.isShut = true
	w.held = false
	if w.lane == nil {
		return
	}
	// A FIN would tell the peer that it has all that was written.
	if err := w.lane.verify(); err != nil {
		w.conn.distrust(err)
	}
	w.retire()
}

// hold keeps the writer of a fixed connection off TCP until enable. It reports whether the
// program has written nothing to TCP.
func (w *writer) hold(fixed bool, handshake uint64) (untouched bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held = fixed && !w.isShut
	return !w.inTCP && w.tcpBytes.Load() == handshake
}

// enable ends the hold, and moves the writer to a lane, which may be nil.
func (w *writer) enable(s *shortcut) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.notify()
	w.held = false
	if s == nil {
		return
	}
	w.retire()
	w.lane = s
	w.fixed = s.fixed
	if w.isShut || s.leaving() {
		w.retire()
	}
}

// recount takes the count of TCP bytes from the kernel, and reports whether it could. The
// caller holds mu, and no call is in the TCP connection.
func (w *writer) recount() (ok bool) {
	w.stale.Store(false)
	w.conn.control(func(fd int) {
		var n uint64
		n, ok = tcpstate.Written(fd, w.conn.dialer != nil)
		if ok {
			w.tcpBytes.Store(n)
		}
	})
	if !ok {
		w.stale.Store(true)
	}
	return ok
}

// recount is the same for the reader. A failure keeps the connection from its next lane. If
// it has one already, the old count stands, because raw reads then go through this reader.
func (r *reader) recount() {
	r.stale.Store(false)
	r.countWanted = false
	r.miscounted = true
	r.changed.Broadcast()
	r.conn.control(func(fd int) {
		if n, ok := tcpstate.Read(fd); ok {
			r.tcpBytes.Store(n - uint64(len(r.ahead)))
			r.miscounted = false
		}
	})
}

// refreshCount makes tcpBytes exact if it can, even while a call waits for TCP.
func (r *reader) refreshCount() {
	r.refreshCountOnce()
	// While that waited, the program may have made a raw read, and then another call of TCP.
	for r.inTCP && r.stale.Load() {
		r.refreshCountOnce()
	}
}

func (r *reader) refreshCountOnce() {
	r.countWanted = r.stale.Load() || r.miscounted
	if r.countWanted && r.inTCP {
		r.stale.Store(true)
		r.interrupt()
	}
	for r.countWanted && r.inTCP {
		r.changed.Wait()
	}
	if r.countWanted {
		r.recount()
	}
}

// interrupt makes a reader that waits for TCP look at the lanes.
func (r *reader) interrupt() { r.deadline.interrupt(r.conn.tcp.SetReadDeadline) }

// attach makes the reader look at a new lane. It must come before the peer may write there.
func (r *reader) attach(s *shortcut) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attached = true
	r.refreshCount()
	switch {
	case r.conn.is(closed|failed) || r.conn.isShut():
		return errClosed
	case r.conn.is(exported) || r.raw:
		return errExported
	case r.miscounted:
		return errUncounted
	case len(r.saved) > 0 || len(r.lanes) >= maxLanes:
		return errors.New("bytes from earlier rings are still unread")
	}
	r.lanes = append(r.lanes, s)
	if r.hungUp {
		s.HangUp()
	}
	return nil
}

// guard makes the reader reject TCP bytes from now on.
func (r *reader) guard() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.guarded = true
}

// noteHangUp sets hungUp if no more bytes can come over TCP.
func (r *reader) noteHangUp(tcp tcpstate.Readiness) {
	// After CloseRead the kernel reports a hang-up whatever the peer does.
	r.hungUp = r.hungUp || r.conn.is(failed) || tcp.PeerClosed && !r.conn.is(readClosed)
	if r.hungUp {
		r.warnWriter()
	}
}

// warnWriter must come before the reader takes the end of its TCP stream for the end of its
// lanes. The peer may be alive, and not know yet that the connection was cut.
func (r *reader) warnWriter() {
	for _, s := range r.lanes {
		s.HangUp()
	}
}

// delivered follows each record, and reports whether the peer's reader is sure to find it. If
// not, the writer has left the lane, and must give the same bytes to TCP. None of them can
// arrive there, so the program is told just what plain TCP would have told it.
func (w *writer) delivered(n int) bool {
	s := w.lane
	s.wakeReader()
	if s.PeerHungUp() {
		w.retire()
		return false
	}
	add(&w.sharedBytes, n)
	return true
}

func (r *reader) settle(tcp tcpstate.Readiness) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.notify()
	r.noteHangUp(tcp)
	r.unsettled = r.borrowed
	if r.borrowed {
		return
	}
	if !r.conn.stopped() {
		if err := errors.Join(r.checkCurrent(tcp), r.dropLanes(tcp)); err != nil {
			r.conn.distrust(err)
		}
	}
	// Close must be the first to look at what is unread.
	if r.conn.is(untrusted) || r.isClosed {
		r.discard()
	}
}

// checkCurrent finds damage to a ring that would leave its reader waiting for ever.
func (r *reader) checkCurrent(tcp tcpstate.Readiness) error {
	s := r.current
	switch {
	case s == nil:
		return nil
	case !s.Pair.Intact():
		return errOverwritten
	}
	if tcp.Readable {
		tcp = r.conn.poll() // those bytes may have come before the segment, and been read since
	}
	if tcp.Readable && !tcp.PeerClosed && !s.In.Ended() {
		// A guarded lane may know that its pages were replaced, which says more.
		return cmp.Or(s.In.Verify(), fmt.Errorf("%w: the peer has gone on over TCP, but the end of its segment has not arrived", ringbuf.ErrCorrupt))
	}
	return nil
}

// dropLanes lets go of the lanes to which the peer writes no more. If one that is leaving
// has unread bytes, it saves them.
func (r *reader) dropLanes(tcp tcpstate.Readiness) error {
	behind := false // an older lane still has a segment
	for _, s := range slices.Clone(r.lanes) {
		if tcp.Broken && !r.conn.is(readClosed) {
			s.leave(lane.Closed)
		}
		leaving := s.leaving()
		final := r.hungUp || s.In.Retired()
		offset, unread := s.In.Segment()
		if !final || unread && (behind || !leaving) {
			behind = behind || unread || !final
			continue
		}
		if unread {
			if err := r.saved.save(&s.In, offset); err != nil {
				return err
			}
			r.interrupt()
		}
		if err := s.verify(); err != nil {
			return err
		}
		r.drop(s)
	}
	return nil
}

func (r *reader) drop(s *shortcut) {
	if r.current == s {
		r.current = nil
	}
	r.lanes = slices.DeleteFunc(r.lanes, func(other *shortcut) bool { return other == s })
	s.letGo()
}

// detach drops a lane to which the peer has said that it will never write.
func (r *reader) detach(s *shortcut) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == s {
		r.conn.distrust(fmt.Errorf("%w: the peer has written to a ring that it has refused", ringbuf.ErrCorrupt))
	} else if slices.Contains(r.lanes, s) {
		r.drop(s)
	}
}

// discard drops all that is unread.
func (r *reader) discard() {
	for len(r.lanes) > 0 {
		r.lanes[0].leave(lane.Closed)
		r.drop(r.lanes[0])
	}
	r.saved.discard()
	r.shown = nil
	r.ahead = nil
	r.aheadErr = nil
}

// close is the reader's part of Close. It reports whether bytes that are no longer in the
// TCP connection were left unread.
func (r *reader) close() (unread bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isClosed = true
	if r.borrowed {
		r.unsettled = true
		return false
	}
	unread = len(r.saved) > 0 || len(r.ahead) > 0 || len(r.shown) > 0 || slices.ContainsFunc(r.lanes, func(s *shortcut) bool {
		_, err := s.In.Next()
		return err == nil
	})
	r.discard()
	return unread
}
