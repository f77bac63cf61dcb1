package xensock

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/stream"
)

// MinRoom is how many bytes WriteInPlace can always give in one piece.
const MinRoom = link.MinRoom

// These bound the wait in Close. It is shorter on shared memory, where the bytes are safe
// already and only the news of their end is on its way. A peer that is running answers
// within one lingerStep.
const (
	lingerStep   = 20 * time.Millisecond
	sharedLinger = 200 * time.Millisecond
	tcpLinger    = 5 * time.Second
)

// A Conn is one end of a connection. It is a [net.Conn], and safe for concurrent
// use. Its errors are io.EOF or a [*net.OpError] that wraps, as TCP's would:
//
//	net.ErrClosed           this end was closed
//	os.ErrDeadlineExceeded  a deadline has passed
//	syscall.EPIPE           a write after CloseWrite, or after the peer's Close
//	syscall.ECONNRESET      the peer died, or broke the protocol
//	syscall.ETIMEDOUT       the peer's guest was silent for PeerTimeout
//
// Reads return all that has arrived before they return the peer's end or its death.
type Conn struct {
	stream        *stream.Stream
	local, remote net.Addr
	cleanup       runtime.Cleanup
}

func newConn(s *stream.Stream, local, remote net.Addr) *Conn {
	c := &Conn{stream: s, local: local, remote: remote}
	c.cleanup = runtime.AddCleanup(c, func(s *stream.Stream) { s.Close() }, s)
	return c
}

// Read waits for a byte, and returns as many as have arrived.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.stream.Read(p)
	return n, c.result("read", err)
}

// Write returns once p has been copied. Concurrent writes do not interleave.
func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.stream.Write(p)
	return n, c.result("write", err)
}

// ReadInPlace is Read with no copy. It waits for a byte, and calls use once with
// some of what has arrived. use returns how many of those bytes it is done with;
// the rest come again.
//
// data is read-only, and gone when use returns. A peer that is not trusted can
// change it meanwhile. use may write to c, but not read from it or close it.
func (c *Conn) ReadInPlace(use func(data []byte) int) (int, error) {
	n, err := c.stream.ReadInPlace(use)
	return n, c.result("read", err)
}

// WriteInPlace is Write with no copy. It waits for room, and calls fill once with
// size bytes of it, or fewer if size is above MinRoom. fill returns how many of
// them to send, and WriteInPlace how many were sent.
//
// room holds left-overs, and is gone when fill returns. fill must not use c, and
// should not wait for anything: reads from c may be held up until it returns.
func (c *Conn) WriteInPlace(size int, fill func(room []byte) int) (int, error) {
	n, err := c.stream.WriteInPlace(size, fill)
	return n, c.result("write", err)
}

// CloseWrite ends this end's writing. The peer reads all that was written, and
// then io.EOF.
func (c *Conn) CloseWrite() error { return c.result("close", c.stream.CloseWrite()) }

// Close ends the reads and writes in progress. The peer reads all that was
// written, and then io.EOF, even if this process exits as soon as Close has
// returned nil.
//
// Close waits until the last bytes have reached the peer's machine. If that takes
// over five seconds, which it can only on the TCP path, it returns a timeout, and
// closing goes on in the background. If the connection broke before they had, it
// returns that error. If it breaks with the bytes on that machine but unread, only
// the peer may get an error.
func (c *Conn) Close() error {
	if err := c.stream.Close(); err != nil {
		return c.result("close", err)
	}
	c.cleanup.Stop()
	ticker := time.NewTicker(lingerStep)
	defer ticker.Stop()
	// Ticks are counted, as time for which this process was stopped is not the peer's.
	for waited := lingerStep; ; waited += lingerStep {
		select {
		case <-c.stream.Done():
			return c.result("close", c.stream.Loss())
		case <-ticker.C:
		}
		// The stream clears its rings in a region as it ends, which an exit would prevent.
		if waited <= sharedLinger && c.stream.Status().Via.Kind == grant.Region {
			continue
		}
		if c.stream.Delivered() || waited > sharedLinger && c.stream.Status().TCP.Sent == 0 {
			return nil
		} else if waited > tcpLinger {
			return c.result("close", explained{fmt.Sprintf("the peer has not confirmed the last bytes within %v: they stay on their way while this process runs", tcpLinger), []error{os.ErrDeadlineExceeded}})
		}
	}
}

// LocalAddr returns a *net.TCPAddr or an *Addr, according to the network.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns a *net.TCPAddr or an *Addr, according to the network.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline is that of [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error {
	return c.result("set", c.stream.SetReadDeadline(t))
}

// SetWriteDeadline is that of [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.result("set", c.stream.SetWriteDeadline(t))
}

// result also keeps c from being cleaned up under the call that it follows.
func (c *Conn) result(op string, err error) error {
	if err == nil {
		return nil
	}
	return c.opError(op, err)
}
