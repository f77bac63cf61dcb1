package socket

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/socket/standin"
)

// A rawConn gives a program the descriptor. The program may then move bytes by itself, so
// the connection's own counts of them become stale.
type rawConn struct {
	conn *Conn
	tcp  syscall.RawConn
}

var errFixed = errors.New("the descriptor cannot carry the bytes of a connection on which an end has set Domains")

// SyscallConn is that of net.TCPConn.
func (c *Conn) SyscallConn() (syscall.RawConn, error) {
	tcp, err := c.tcp.SyscallConn()
	return rawConn{c, tcp}, err
}

func (c *Conn) isFixed() bool {
	s := c.lane()
	return s != nil && s.fixed
}

func (rc rawConn) Control(f func(fd uintptr)) error {
	c := rc.conn
	c.state.Or(controlled)
	w := &c.writer
	w.mu.Lock()
	if w.lane != nil && !w.lane.fixed {
		w.endSegment()
	}
	w.notify()
	w.mu.Unlock()
	defer c.reader.stale.Store(true)
	defer w.stale.Store(true)
	return c.explain("raw-control", c.WithOptions(func() error { return rc.tcp.Control(f) }))
}

func (rc rawConn) Write(f func(fd uintptr) (done bool)) (err error) {
	c := rc.conn
	if c.isFixed() {
		return c.opError("raw-write", errFixed)
	}
	w := &c.writer
	w.mu.Lock()
	w.takeTurn()
	defer w.endTurn()
	w.endSegment()
	w.stale.Store(true)
	w.unlocked(func() { err = rc.tcp.Write(f) })
	return c.explain("raw-write", err)
}

// Read gives f the real descriptor while that is where the next bytes are. Otherwise f
// gets a stand-in: a socket that holds the same bytes, or none if there are none yet.
func (rc rawConn) Read(f func(fd uintptr) (done bool)) error {
	r := &rc.conn.reader
	r.mu.Lock()
	r.takeTurn()
	defer r.endTurn()
	for done := false; !done; {
		var err error
		if r.isPlain() {
			done, err = rc.readReal(f)
		} else {
			done, err = rc.readStandIn(f)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (rc rawConn) readReal(f func(fd uintptr) bool) (done bool, err error) {
	r := &rc.conn.reader
	r.raw = true
	defer func() {
		r.raw = false
		r.stale.Store(true)
	}()
	r.unlocked(func() { err = rc.tcp.Read(f) })
	if errors.Is(err, os.ErrDeadlineExceeded) && r.deadline.resume(rc.conn.tcp.SetReadDeadline) {
		return false, nil
	}
	return err == nil, rc.conn.explain("raw-read", err)
}

func (rc rawConn) readStandIn(f func(fd uintptr) bool) (done bool, _ error) {
	c := rc.conn
	r := &c.reader
	tcp := c.poll()
	// This is how the end of a peer that was killed shows at once.
	r.noteHangUp(tcp)
	data, err := r.look()
	if offset, _ := r.nextSegment(); errors.Is(err, errAwaitTCP) && tcp.Broken && offset == noSegment {
		return rc.readReal(f) // the kernel reports a reset only once, and f must be the one to get it
	}
	waiting := errors.Is(err, errAwaitRing) || errors.Is(err, errAwaitTCP) && !tcp.Readable
	if waiting {
		empty, err := standin.Empty()
		if err != nil {
			return false, c.opError("raw-read", err)
		}
		r.unlocked(func() { done = f(uintptr(empty)) })
		if done {
			return true, nil
		}
	}
	if waiting || errors.Is(err, errAwaitTCP) {
		data, err = r.awaitAtHand()
	}
	switch {
	case err == nil:
		return r.show(data, f)
	case !errors.Is(err, io.EOF) || c.is(closed|failed):
		// The kernel reports a reset only once, so f would take it for the stream's end.
		return false, err
	}
	// The stream has ended, and the real descriptor says so too.
	return rc.readReal(f)
}

// show gives f a stand-in that holds bytes from peek.
func (r *reader) show(data []byte, f func(fd uintptr) bool) (done bool, err error) {
	taken := r.lend(data, func(data []byte) (n int) {
		n, err = standin.Holding(data, func(fd int) { done = f(uintptr(fd)) })
		return n
	})
	switch {
	case err != nil:
		return false, r.conn.opError("raw-read", err)
	case done || taken > 0:
		return done, nil
	case len(data) >= rings.MaxRoom:
		return false, r.conn.opError("raw-read", fmt.Errorf("only %d bytes can be looked at before some are read", rings.MaxRoom))
	}
	return false, r.gather(len(data))
}

// gather waits until more than so many of the next bytes lie in one piece. It is for a
// program that peeks, and leaves all that it has seen.
func (r *reader) gather(seen int) error {
	r.gathering = true
	defer func() { r.gathering = false }()
	for len(r.shown) <= seen {
		data, err := r.awaitAtHand()
		if err != nil {
			return err
		}
		r.shown = append(r.shown, data...)
		r.consume(len(data))
	}
	return nil
}

// exportWait is how long File waits for the peer to leave the lanes.
const exportWait = 5 * time.Second

// File is that of net.TCPConn. The connection stays on TCP afterwards.
func (c *Conn) File() (*os.File, error) {
	if c.isFixed() {
		return nil, c.opError("file", errFixed)
	}
	c.state.Or(exported)
	c.stopProbing()
	c.settleSoon()
	w := &c.writer
	w.mu.Lock()
	w.retire()
	w.mu.Unlock()

	r := &c.reader
	var onLane, plain bool
	limit := now() + exportWait
	syncx.PollUntil(func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		onLane, plain = len(r.lanes) > 0, r.isPlain()
		return !onLane || now() > limit
	})
	switch {
	case onLane:
		return nil, c.opError("file", errors.New("the peer has not left shared memory, and may be stopped (try again)"))
	case !plain:
		return nil, c.opError("file", errors.New("bytes that came through shared memory are unread, and the file would lack them (read them first)"))
	}
	file, err := c.tcp.File()
	return file, c.explain("file", err)
}
