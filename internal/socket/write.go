package socket

import (
	"os"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/socket/lane"
	"github.com/xensock/xensock/ringbuf"
)

const (
	// tcpChunk is the most that one call gives to TCP, so that a long write can change its path.
	tcpChunk = 1 << 20

	// A writer whose ring is full waits for its reader, but goes on over TCP if that has made
	// no progress for usualPatience. Each time in a row that this happens halves the wait, up to
	// maxStalls times. A connection that requires shared memory waits for strictPatience.
	usualPatience  = 8 * time.Millisecond
	strictPatience = 250 * time.Millisecond
	maxStalls      = 6
)

// A writer is the sending half of a connection. mu guards all its fields.
type writer struct {
	half
	lane *shortcut // nil on TCP

	isShut bool // the program has ended its writing
	held   bool // a fixed connection is about to get a lane, and may not use TCP meanwhile
	fixed  bool // it has had a fixed lane, and may never use TCP again
	full   bool // the ring was full, and the reader has not made room yet
	stalls int  // how many waits in a row have ended on TCP
}

// Write is that of net.TCPConn.
func (c *Conn) Write(p []byte) (int, error) {
	w := &c.writer
	w.mu.Lock()
	if w.lane != nil && w.putRecord(p) {
		w.mu.Unlock()
		return len(p), nil
	}
	w.takeTurn()
	var n int
	var err error
	if w.lane == nil && !w.held && !w.fixed && len(p) <= tcpChunk {
		// As in Read, TCP is called from this frame.
		recorded := w.enterTCP(p)
		n, err = c.tcp.Write(p)
		err = w.leaveTCP(recorded, n, err)
	} else {
		n, err = w.write(p)
	}
	w.endTurn()
	return n, err
}

// putRecord is the short way to write a few bytes.
func (w *writer) putRecord(p []byte) bool {
	s := w.lane
	if w.taken || len(p) == 0 || len(p) > rings.MinRoom || !s.Out.IsOpen() || w.deadline.isSet.Load() {
		return false
	}
	if w.conn.is(closed|failed) || s.PeerCause() != lane.Wanted || !s.Out.Put(0, p) {
		return false
	}
	return w.delivered(len(p))
}

func (w *writer) write(p []byte) (n int, err error) {
	if len(p) == 0 {
		return w.writeTCP(p)
	}
	for n < len(p) && err == nil {
		var room []byte
		room, err = w.reserve(len(p) - n)
		if room != nil {
			w.lane.copier.Copy(room, p[n:], w.lane.Out.Size())
			if w.commit(len(room)) {
				n += len(room)
			}
		} else if err == nil {
			var written int
			written, err = w.writeTCP(p[n:min(len(p), n+tcpChunk)])
			n += written
		}
	}
	return n, err
}

// writeTCP needs the segment to be closed, unless p is empty.
func (w *writer) writeTCP(p []byte) (int, error) {
	if w.fixed && len(p) > 0 {
		return 0, w.offRingError()
	}
	recorded := w.enterTCP(p)
	n, err := w.conn.tcp.Write(p)
	return n, w.leaveTCP(recorded, n, err)
}

// enterTCP comes before a write of p to the TCP connection, and lets go of mu. It returns how
// many of the bytes it has added to the prefix.
func (w *writer) enterTCP(p []byte) (recorded int) {
	if !w.prefix.isFull() && w.stale.Load() {
		w.recount()
	}
	// The peer may ask for proof of these bytes as soon as it has them.
	recorded = w.prefix.record(w.tcpBytes.Load(), p)
	w.conn.dialer.noteTCP(len(p))
	if w.lane != nil {
		w.announceTCP(len(p))
	}
	w.inTCP = true
	w.mu.Unlock()
	return recorded
}

// announceTCP tells the lane's reader of n bytes that are about to be written to TCP.
func (w *writer) announceTCP(n int) {
	if w.stale.Load() {
		w.lane.Out.AnnounceUncounted()
	} else {
		w.lane.Out.AnnounceTCP(w.tcpBytes.Load() + uint64(n))
	}
	// The reader would take these bytes for the ones that the ring has lost.
	if err := w.lane.Out.Verify(); err != nil {
		w.conn.distrust(err)
	}
}

// leaveTCP takes that write's results, and mu.
func (w *writer) leaveTCP(recorded, n int, err error) error {
	w.mu.Lock()
	w.inTCP = false
	add(&w.tcpBytes, n)
	if n < recorded {
		w.prefix.takeBack(recorded - n)
	}
	return w.conn.explain("write", err)
}

// offRingError is for a fixed connection that has lost its lane.
func (w *writer) offRingError() error {
	c := w.conn
	if err := c.check("write", &w.deadline); err != nil {
		return err
	} else if c.is(failed) {
		return c.opError("write", *c.failure.Load())
	}
	return c.opError("write", os.NewSyscallError("write", syscall.EPIPE))
}

// reserve waits for room in the ring for size bytes or fewer. It returns neither room nor an
// error if the bytes are to go over TCP.
func (w *writer) reserve(size int) ([]byte, error) {
	var wait stall
	for w.lane != nil || w.held {
		if err := w.conn.check("write", &w.deadline); err != nil {
			return nil, err
		}
		s := w.lane
		switch {
		case s == nil:
			w.park(forever, func() bool { return false })
			continue
		case s.PeerCause() != lane.Wanted || w.conn.is(failed):
			w.retire()
			w.conn.settleSoon()
			continue
		case !s.Out.IsOpen() && !w.begin():
			return nil, nil
		}
		size := min(size, s.Out.Longest())
		room, err := s.Out.Reserve(size)
		switch {
		case err == nil:
			w.gotRoom(wait.shortcut == s)
			return room, nil
		case err != ringbuf.ErrFull: //nolint:errorlint // the hot path
			w.conn.distrust(err)
		case !w.awaitRoom(size, &wait):
			w.stalls = min(w.stalls+1, maxStalls)
			w.closeSegment()
			return nil, nil
		}
	}
	return nil, nil
}

// begin opens a segment if it can.
func (w *writer) begin() bool {
	s := w.lane
	if !s.Out.CanBegin() || w.stale.Load() && !w.recount() {
		return false
	}
	s.Out.Begin(w.tcpBytes.Load())
	s.post(lane.Begun)
	return true
}

// commit reports false if the bytes must be written again, as delivered explains.
func (w *writer) commit(n int) bool {
	w.lane.Out.Commit(0, 0, n)
	return w.delivered(n)
}

// endSegment comes before the program gets the descriptor, to which it may write.
func (w *writer) endSegment() {
	w.closeSegment()
	if w.lane != nil {
		w.lane.Out.AnnounceUncounted()
	}
}

// closeSegment must come before any byte is written to TCP.
func (w *writer) closeSegment() {
	if w.lane != nil && w.lane.Out.IsOpen() {
		w.lane.Out.End()
		w.lane.wakeReader()
	}
}

// gotRoom asks for a larger ring if this one was full, now that its reader has shown that it reads.
func (w *writer) gotRoom(waited bool) {
	if waited {
		w.stalls = 0
	}
	if w.full {
		w.full = false
		w.lane.askToGrow()
	}
}

// A stall is a wait for room, during which the reader has made no progress.
type stall struct {
	shortcut *shortcut
	tcpRead  uint64 // what the reader had read from TCP when it began
	until    time.Duration
}

// awaitRoom waits a while, and reports false instead if the writer's patience has run out.
func (w *writer) awaitRoom(size int, wait *stall) bool {
	s := w.lane
	w.full = true
	tcpRead := s.Out.PeerTCPRead()
	if wait.shortcut != s || wait.tcpRead != tcpRead {
		// TCP might take the bytes at once, so it gets its chance before the deadline.
		*wait = stall{s, tcpRead, now() + min(w.patience(), w.deadline.left()/2)}
	}
	limit := wait.until - now()
	if limit <= 0 && !s.fixed {
		return false
	} else if limit <= 0 {
		s.askToGrow()
		limit = tick
	}
	w.await(s.link, s.Out.RequestWake, func() bool {
		_, err := s.Out.Reserve(size)
		return err != ringbuf.ErrFull || s.PeerCause() != lane.Wanted //nolint:errorlint // the hot path
	}, limit)
	return true
}

func (w *writer) patience() time.Duration {
	if w.lane.strict && !w.lane.fixed {
		return strictPatience >> w.stalls
	}
	return usualPatience >> w.stalls
}

// wakeReader follows each step of the writer.
func (s *shortcut) wakeReader() {
	if s.Out.WakeWanted() {
		s.post(lane.Data)
	}
}
