package socket

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/socket/lane"
	"github.com/xensock/xensock/internal/sys/tcpstate"
)

// The bits of Conn.state.
const (
	closed      = 1 << iota // the program has called Close
	untrusted               // the connection has failed, and what is in its rings cannot be believed
	failed                  // the connection has failed, and its TCP connection is closed
	readClosed              // the program has called CloseRead
	writeClosed             // the program has called CloseWrite
	exported                // the program has called File
	controlled              // the program has had the descriptor from RawConn.Control
	started                 // the connection may be joined
)

// A Conn is one end of a connection. Its methods are those of [net.TCPConn], with the same
// errors, and it is safe for concurrent use.
type Conn struct {
	// These never change.
	tcp      *net.TCPConn
	hub      *Hub
	ends     ends
	dialer   *joiner   // nil at the end that has accepted
	listener *Listener // nil at the end that has dialled

	place    int // in its roster
	state    atomic.Uint32
	failure  atomic.Pointer[error] // is set before the failed bit
	settling atomic.Uint32

	reader    reader
	writer    writer
	keepAlive keepAlive
	claims    claimState // is unused at the end that has dialled

	mu          sync.Mutex // guards the fields below
	path        Path
	first       *outcome  // of the first join, if anybody may wait for that
	newest      *shortcut // the one that path describes
	tcpAtUnlink uint64    // the TCP bytes when a lane was last given up with no word from the peer
	handshake   Traffic   // the TCP bytes that came before Start
	unsubscribe func()    // nil unless the connection shows in the process's status
}

// ends are the addresses of a connection, unmapped and with no zone.
type ends struct {
	Local, Remote netip.AddrPort
}

func (e ends) reversed() ends { return ends{e.Remote, e.Local} }

func plainAddr(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	full := tcp.AddrPort()
	return netip.AddrPortFrom(full.Addr().Unmap().WithZone(""), full.Port())
}

// newConn takes over one use of the hub.
func newConn(h *Hub, tcp *net.TCPConn) *Conn {
	c := &Conn{tcp: tcp, hub: h, ends: ends{plainAddr(tcp.LocalAddr()), plainAddr(tcp.RemoteAddr())}}
	c.reader.init(c)
	c.writer.init(c)
	c.path = Path{Why: h.whyNotYet(), PeerDomain: shm.NoDomain}
	h.watchdog.add(c)
	return c
}

// TCP returns the TCP connection, for its addresses, and for its options within WithOptions.
func (c *Conn) TCP() *net.TCPConn { return c.tcp }

func (c *Conn) is(bits uint32) bool { return c.state.Load()&bits != 0 }

// stopped reports whether calls must return without looking at the rings.
func (c *Conn) stopped() bool { return c.is(closed | untrusted) }

func (c *Conn) control(f func(fd int)) { control(c.tcp, f) }

// control runs f on a descriptor, unless that is closed.
func control(owner syscall.Conn, f func(fd int)) {
	raw, err := owner.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

func (c *Conn) poll() tcpstate.Readiness {
	readiness := tcpstate.Readiness{Readable: true, PeerClosed: true, Broken: true}
	c.control(func(fd int) { readiness = tcpstate.Poll(fd) })
	return readiness
}

// SetDeadline is that of net.TCPConn.
func (c *Conn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline is that of net.TCPConn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	err := c.reader.deadline.set(t, c.tcp.SetReadDeadline)
	c.reader.notify()
	return c.unlessFailed(err)
}

// SetWriteDeadline is that of net.TCPConn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	err := c.writer.deadline.set(t, c.tcp.SetWriteDeadline)
	c.writer.notify()
	return c.unlessFailed(err)
}

// CloseRead is that of net.TCPConn.
func (c *Conn) CloseRead() error {
	c.state.Or(readClosed)
	c.reader.notify()
	c.leaveIfShut()
	return c.explain("close", c.tcp.CloseRead())
}

func (c *Conn) isShut() bool { return c.is(readClosed) && c.is(writeClosed) }

// leaveIfShut sends the peer back to TCP once both directions are shut, because TCP then
// answers any byte with a reset.
func (c *Conn) leaveIfShut() {
	if !c.isShut() {
		return
	}
	c.reader.mu.Lock()
	defer c.reader.mu.Unlock()
	for _, s := range c.reader.lanes {
		s.leave(lane.Closed)
	}
}

// CloseWrite is that of net.TCPConn.
func (c *Conn) CloseWrite() error {
	c.state.Or(writeClosed)
	c.writer.shut()
	c.leaveIfShut()
	return c.explain("close", c.tcp.CloseWrite())
}

// Close is that of net.TCPConn.
func (c *Conn) Close() error {
	loss := c.dialer.beforeClose()
	if c.state.Or(closed)&closed != 0 {
		return c.opError("close", net.ErrClosed)
	}
	c.reader.notify()
	c.writer.notify()
	// TCP tells the peer by a reset that some of its bytes were never read.
	unread := c.reader.close()
	if unread {
		_ = c.tcp.SetLinger(0)
	}
	c.writer.shut()
	err := c.tcp.Close()
	c.unlist()
	c.hub.forget(c)
	if c.is(failed) {
		return nil
	}
	return cmp.Or(err, loss)
}

// Abort closes the connection with a reset.
func (c *Conn) Abort() {
	_ = c.tcp.SetLinger(0)
	_ = c.Close()
}

// fail resets the connection. Calls return the cause, once what has arrived has been read.
// It takes no lock.
func (c *Conn) fail(cause error) {
	cause = fmt.Errorf("%w: %w", syscall.ECONNRESET, cause)
	if !c.failure.CompareAndSwap(nil, &cause) {
		return
	}
	c.state.Or(failed)
	_ = c.tcp.SetLinger(0)
	_ = c.tcp.Close()
	c.settleSoon()
}

// distrust is fail for a connection whose rings must not be read any more.
func (c *Conn) distrust(cause error) {
	// The loss of a region first shows as damage, and says more.
	if s := c.lane(); s != nil {
		cause = cmp.Or(s.Pair.Ref.LostRegion(), cause)
	}
	c.fail(cause)
	c.state.Or(untrusted)
	c.settleSoon()
}

// check returns the error with which a call must end before it touches a ring.
func (c *Conn) check(op string, d *deadline) error {
	switch {
	case c.is(closed):
		return c.opError(op, net.ErrClosed)
	case c.is(untrusted):
		return c.opError(op, *c.failure.Load())
	case d.left() <= 0:
		return c.opError(op, os.ErrDeadlineExceeded)
	}
	return nil
}

// explain replaces an error of the TCP connection if that was closed by fail.
func (c *Conn) explain(op string, err error) error {
	if err != nil && c.is(failed) && !c.is(closed) && errors.Is(err, net.ErrClosed) {
		return c.opError(op, *c.failure.Load())
	}
	return err
}

// unlessFailed is for a call that succeeds on a TCP connection that has been reset.
func (c *Conn) unlessFailed(err error) error {
	if c.is(failed) && !c.is(closed) {
		return nil
	}
	return err
}

func (c *Conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.tcp.LocalAddr(), Addr: c.tcp.RemoteAddr(), Err: err}
}
