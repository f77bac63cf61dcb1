package socket

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/xensock/xensock/internal/socket/lane"
	"github.com/xensock/xensock/ringbuf"
)

// What a reader must wait for. These never reach the program.
var (
	errAwaitRing = errors.New("the ring is empty")
	errAwaitTCP  = errors.New("the next bytes are on TCP")
)

// A source is where bytes that are at hand lie.
type source uint8

const (
	inRing source = iota
	inSaved
	inAhead
	inShown
)

// A reader is the receiving half of a connection. It merges the TCP stream with the
// segments, which are in saved and then in lanes, oldest first. mu guards all its fields.
type reader struct {
	half
	lanes   []*shortcut
	current *shortcut // the lane whose segment is being read
	saved   savedSegments
	source  source // of the bytes that peek has last returned

	// shown is next of all, and is counted already. It has the bytes that a raw read has
	// looked at and left, and is passed over while gathering is set.
	shown     []byte
	gathering bool

	// ahead and aheadErr came from TCP before their time, and are not in tcpBytes.
	ahead    []byte
	aheadErr error
	scratch  []byte // backs ahead for calls that bring no buffer

	attached    bool // attach has run, so that a read of TCP may have been interrupted
	isClosed    bool // close has run
	hungUp      bool // TCP has shown that the peer writes no more
	guarded     bool // the peer's domain is proved, so no byte may come on TCP
	borrowed    bool // a function of the program's is looking at bytes from peek
	unsettled   bool // settle was put off for that reason
	raw         bool // a function of the program's is reading from the descriptor
	miscounted  bool // the last attempt to refresh tcpBytes has failed
	countWanted bool // attach is waiting for the call in progress to refresh tcpBytes
}

// Read is that of net.TCPConn.
//
// It calls TCP from its own small frame. Many servers start a goroutine for each request,
// and would have to grow its stack if this took much more of it than TCP does.
func (c *Conn) Read(p []byte) (int, error) {
	r := &c.reader
	r.mu.Lock()
	if r.current != nil && r.takeRecord(p) {
		r.mu.Unlock()
		return len(p), nil
	}
	r.takeTurn()
	for {
		n, due, err := r.readAtHand(p)
		if due > 0 {
			r.enterTCP()
			n, err = c.tcp.Read(p[:due])
			n, err = r.leaveTCP(n, err)
			n = r.keepDue(p[:n])
		}
		if n > 0 || err != nil || len(p) == 0 {
			r.endTurn()
			return n, err
		}
	}
}

// takeRecord is the short way to read a record of just the length of p.
func (r *reader) takeRecord(p []byte) bool {
	s := r.current
	if r.taken || len(p) == 0 || !s.In.AtRecord() || r.conn.stopped() || r.deadline.isSet.Load() {
		return false
	}
	if !s.In.Take(0, p, r.spinner.FirstPolls()) {
		return false
	}
	add(&r.sharedBytes, len(p))
	s.wakeWriter()
	return true
}

// isPlain reports whether all that is yet to be read is in the TCP connection.
func (r *reader) isPlain() bool {
	return len(r.lanes) == 0 && len(r.saved) == 0 && len(r.ahead) == 0 && r.aheadErr == nil && len(r.shown) == 0
}

// readAtHand waits for the next bytes unless they are on TCP. Then it says how many are due there.
func (r *reader) readAtHand(p []byte) (n, due int, _ error) {
	if len(p) == 0 {
		_, err := r.conn.tcp.Read(p)
		return 0, 0, r.conn.unlessFailed(err)
	} else if r.isPlain() {
		return 0, len(p), nil
	}
	data, err := r.awaitBytes()
	if err == nil {
		return r.copyOut(p, data), 0, nil
	} else if errors.Is(err, errAwaitTCP) {
		return 0, r.dueOnTCP(len(p)), nil
	}
	return 0, 0, err
}

// keepDue takes bytes that have just come from TCP, and returns how many of them are due.
// It keeps those that belong after a segment which has begun meanwhile.
func (r *reader) keepDue(p []byte) int {
	due := r.dueOnTCP(len(p))
	if due < len(p) {
		r.ahead = bytes.Clone(p[due:])
	}
	if due > 0 {
		r.countTCP(p[:due])
	}
	return due
}

// copyOut fills p with data, and with whatever else is at hand.
func (r *reader) copyOut(p, data []byte) (n int) {
	// An error after the first byte is still there for the next call.
	for err := error(nil); err == nil; data, err = r.peek() {
		taken := copy(p[n:], data)
		r.consume(taken)
		n += taken
		if n == len(p) {
			break
		}
	}
	return n
}

// awaitBytes returns the next bytes, or errAwaitTCP, or an error for the program.
func (r *reader) awaitBytes() ([]byte, error) {
	for {
		data, err := r.look()
		if err != errAwaitRing { //nolint:errorlint // never wrapped
			return data, err
		}
		s := r.current
		r.await(s.link, s.In.RequestWake, func() bool { return s.In.Ready() || r.conn.is(readClosed) }, forever)
	}
}

// look is peek for the first bytes of a call.
func (r *reader) look() ([]byte, error) {
	if r.isPlain() {
		return nil, errAwaitTCP
	}
	if err := r.conn.check("read", &r.deadline); err != nil {
		return nil, err
	}
	if r.stale.Load() {
		r.recount()
	}
	data, err := r.peek()
	switch {
	case err == errAwaitRing && r.conn.is(readClosed): //nolint:errorlint // never wrapped
		return nil, io.EOF
	case err == errAwaitTCP && r.aheadErr != nil: //nolint:errorlint // never wrapped
		err, r.aheadErr = r.aheadErr, nil
	}
	return data, err
}

// peek returns the next bytes if they are at hand, and otherwise what to wait for.
func (r *reader) peek() ([]byte, error) {
	if len(r.shown) > 0 && !r.gathering {
		r.source = inShown
		return r.shown, nil
	}
	for {
		if s := r.current; s != nil {
			data, err := s.In.Next()
			switch {
			case err == nil:
				r.source = inRing
				return data, nil
			case err == ringbuf.ErrEmpty && !r.hungUp: //nolint:errorlint // the hot path
				return nil, errAwaitRing
			case err != io.EOF && err != ringbuf.ErrEmpty: //nolint:errorlint // never wrapped
				return nil, r.reject(err)
			}
			if err := r.finish(s); err != nil {
				return nil, err
			}
		}
		offset, s := r.nextSegment()
		position := r.tcpBytes.Load()
		switch {
		case s != nil && s.In.Verify() != nil:
			return nil, r.reject(s.In.Verify())
		case offset < position:
			return nil, r.reject(fmt.Errorf("%w: a segment belongs after %d TCP bytes, but %d have been read", ringbuf.ErrCorrupt, offset, position))
		case offset > position && len(r.ahead) > 0:
			r.source = inAhead
			return r.ahead[:min(uint64(len(r.ahead)), offset-position)], nil
		case offset > position:
			return nil, errAwaitTCP
		case s == nil:
			r.source = inSaved
			return r.saved.first(), nil
		}
		r.current = s
	}
}

// consume marks the first n of the bytes from peek as read.
func (r *reader) consume(n int) {
	switch r.source {
	case inRing:
		r.current.In.Consume(n)
		r.current.wakeWriter()
		add(&r.sharedBytes, n)
	case inSaved:
		r.saved.consume(n)
		add(&r.sharedBytes, n)
	case inShown:
		r.shown = r.shown[n:]
	case inAhead:
		r.countTCP(r.ahead[:n])
		r.ahead = r.ahead[n:]
		if len(r.ahead) == 0 {
			r.ahead = nil
		}
	}
}

// finish follows the last byte of a lane's segment.
func (r *reader) finish(s *shortcut) error {
	r.current = nil
	if !s.Pair.Intact() {
		return r.reject(errOverwritten)
	}
	s.In.Finish()
	if r.hungUp || s.In.Retired() {
		r.conn.settleSoon()
	}
	return r.conn.check("read", new(deadline))
}

// noSegment is the offset of a segment that does not exist.
const noSegment = math.MaxUint64

// nextSegment returns the offset of the oldest segment that is not finished, and its lane,
// which is nil if it has been saved.
func (r *reader) nextSegment() (offset uint64, s *shortcut) {
	if len(r.saved) > 0 {
		return r.saved[0].offset, nil
	}
	offset = noSegment
	// The newest lane is asked first, because a segment in it means that the older ones are final.
	for i := len(r.lanes) - 1; i >= 0; i-- {
		if at, ok := r.lanes[i].In.Segment(); ok {
			offset, s = at, r.lanes[i]
		}
	}
	return offset, s
}

// dueOnTCP returns how many of the next n bytes of the TCP stream come before any segment.
func (r *reader) dueOnTCP(n int) int {
	offset, _ := r.nextSegment()
	return int(min(uint64(n), offset-min(offset, r.tcpBytes.Load())))
}

// enterTCP comes before a read from the TCP connection, and lets go of mu.
func (r *reader) enterTCP() {
	if r.countWanted || !r.prefix.isFull() && r.stale.Load() {
		r.recount()
	}
	r.inTCP = true
	r.mu.Unlock()
}

// leaveTCP takes that read's results, and mu. It returns neither bytes nor an error if the
// caller should look again. The bytes are not counted yet, and some may not be due.
func (r *reader) leaveTCP(n int, err error) (int, error) {
	r.mu.Lock()
	r.inTCP = false
	switch {
	case r.attached && (r.isClosed || r.conn.is(untrusted)):
		// The segments have been discarded, and these bytes or this end may belong after one.
		return 0, r.conn.check("read", &r.deadline)
	case err != nil:
		return 0, r.tcpError(err)
	case n > 0 && r.guarded:
		return 0, r.reject(errOffRing)
	}
	for _, s := range r.lanes {
		s.In.ArrivedOnTCP(r.tcpBytes.Load() + uint64(n))
	}
	return n, nil
}

// tcpError returns the error that the program should get now, which may be none.
func (r *reader) tcpError(err error) error {
	c := r.conn
	if !r.attached && !c.is(failed) {
		return err
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		if r.deadline.resume(c.tcp.SetReadDeadline) {
			return nil
		}
		return err
	}
	err = c.explain("read", err)
	if !c.is(readClosed) && c.poll().PeerClosed {
		r.warnWriter()
	}
	offset, _ := r.nextSegment()
	ended := errors.Is(err, io.EOF)
	switch {
	case offset == noSegment || c.stopped():
		return err
	case offset <= r.tcpBytes.Load():
		if !ended {
			r.aheadErr = err // the kernel reports a reset only once
		}
		c.settleSoon()
		return nil
	case ended && !c.is(readClosed):
		// An earlier call has had the reset that cut the stream short, or the peer has lied.
		return r.reject(errors.New("its TCP stream has ended before bytes that the peer had written"))
	}
	return err
}

// countTCP notes bytes from TCP that the program has now got.
func (r *reader) countTCP(p []byte) {
	r.prefix.record(r.tcpBytes.Load(), p)
	add(&r.tcpBytes, len(p))
	for _, s := range r.lanes {
		s.In.NoteTCPRead(r.tcpBytes.Load())
	}
	r.conn.dialer.noteTCP(len(p))
}

var (
	errOverwritten = fmt.Errorf("%w: its shared pages were overwritten", ringbuf.ErrCorrupt)
	errOffRing     = errors.New("the peer has sent bytes over TCP, for which nothing proves its domain ID")
)

// reject fails the connection for what the peer has done.
func (r *reader) reject(cause error) error {
	r.conn.distrust(cause)
	return r.conn.check("read", &r.deadline)
}

// wakeWriter follows each step of the reader.
func (s *shortcut) wakeWriter() {
	if s.In.WakeWanted() {
		s.post(lane.Room)
	}
}
