package socket

import (
	"sync/atomic"

	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/socket/lane"
	"github.com/xensock/xensock/internal/sys/ntcopy"
)

const (
	// idleTicks is how long a connection keeps a lane that it does not use.
	idleTicks = 5
	// growthFactor is how much larger a ring becomes each time that it is found full.
	growthFactor = 8
)

// A shortcut is a lane that a connection has been given. Its memory may be touched only by
// a holder. At first these are the reader and the join, which passes its share to the writer.
type shortcut struct {
	*lane.Lane

	// These never change.
	id     lane.ID
	conn   *Conn
	link   *link
	size   int  // of the sending ring
	fixed  bool // one end has set Domains
	strict bool // one end requires shared memory

	copier ntcopy.Copier // belongs to the writer

	holders atomic.Int32
	cause   atomic.Uint64 // the lane.Cause for which this end is leaving
	idle    atomic.Bool
	// outgrown means that the sending ring should be larger, and asked that this has
	// been said since the last tick.
	outgrown, asked atomic.Bool

	// These belong to the hub's goroutine.
	lastBytes  uint64
	quietTicks int
}

func (s *shortcut) hold() { s.holders.Add(1) }

// letGo gives the lane back to its link, once the last holder has called it.
func (s *shortcut) letGo() {
	if s.holders.Add(-1) > 0 {
		return
	}
	s.conn.leftLane(s, lane.Cause(s.cause.Load()), s.PeerCause())
	s.link.release(s)
}

func (s *shortcut) post(event lane.Event) { s.link.post(s.id, event) }

// verify returns an error if the lane's pages may no longer be those that the peer sees.
// The caller is a holder.
func (s *shortcut) verify() error {
	if err := s.Pair.Ref.LostRegion(); err != nil {
		return err
	} else if !s.Pair.Intact() {
		return errOverwritten
	}
	return nil
}

// leave tells the peer that this end wants to give up the lane. The caller is a holder.
func (s *shortcut) leave(cause lane.Cause) {
	if s.cause.CompareAndSwap(uint64(lane.Wanted), uint64(cause)) {
		s.Leave(cause)
		s.post(lane.Changed)
	}
}

// leaving reports whether the lane is to be given up, and tells the peer if that is news.
// The caller is a holder.
func (s *shortcut) leaving() bool {
	switch {
	case s.conn.is(closed | failed):
		s.leave(lane.Closed)
	case s.conn.is(exported):
		s.leave(lane.Exported)
	case s.PeerCause() != lane.Wanted:
		s.leave(s.PeerCause())
	case s.link.endCause() != lane.Wanted && !s.isStranded():
		s.leave(s.link.endCause())
	case s.idle.Load():
		s.leave(lane.Idle)
	}
	return lane.Cause(s.cause.Load()) != lane.Wanted
}

// isStranded reports whether the lane outlasts its link, because its connection has no other path.
func (s *shortcut) isStranded() bool {
	return s.fixed && s.link.isLost() && lane.Cause(s.cause.Load()) == lane.Wanted
}

// endsWith reports whether a lane that has been given back is this one, or has a link that takes
// both with it. If a join has failed at one end only, the two ends differ on which is the newest.
func (s *shortcut) endsWith(left *shortcut) bool {
	return s == left || s.link == left.link && s.link.endCause() != lane.Wanted && !s.isStranded()
}

// hear takes an entry from the peer's board. It never waits.
func (s *shortcut) hear(event lane.Event) {
	c := s.conn
	switch event {
	case lane.Data:
		c.reader.notify()
	case lane.Room:
		c.writer.notify()
	case lane.Begun:
		c.reader.interrupt()
	case lane.Changed:
		c.settleSoon()
	}
}

// hearAll stands in for entries that may have been lost.
func (s *shortcut) hearAll() {
	s.hear(lane.Begun)
	s.hear(lane.Changed)
}

// tick is the lane's regular check.
func (s *shortcut) tick() {
	c := s.conn
	bytes := c.reader.sharedBytes.Load() + c.writer.sharedBytes.Load() + c.tcpTotal()
	s.quietTicks++
	if bytes != s.lastBytes {
		s.lastBytes = bytes
		s.quietTicks = 0
		c.hub.prober.noteBusy(c)
	}
	if s.isStranded() && c.dialer != nil {
		c.dialer.rejoin()
	}
	if s.quietTicks >= idleTicks && !s.fixed {
		s.idle.Store(true)
	}
	s.asked.Store(false)
	if s.quietTicks > 0 {
		s.hearAll()
	}
}

// nextSize returns the size that the sending ring of the connection's next lane should have.
func (s *shortcut) nextSize() int {
	if !s.outgrown.Load() {
		return s.size
	}
	return rings.Growth{Factor: growthFactor}.Next(s.size, s.conn.hub.cfg.RingSize, s.Pair.Backend.Space())
}

// askToGrow brings about a new join, if that would give the writer a larger ring.
func (s *shortcut) askToGrow() {
	if s.size >= s.conn.hub.cfg.RingSize || s.asked.Swap(true) {
		return
	}
	s.outgrown.Store(true)
	switch {
	case s.nextSize() == s.size:
	case s.conn.dialer != nil:
		s.conn.dialer.grow(s)
	default:
		s.link.send(s.id, stepGrow, nil)
	}
}
