package vmnet

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/xensock/xensock/grant"
)

// maxUnread bounds what a peer can make a Call keep.
const maxUnread = 16 << 10

// A wire carries a Call. Its methods are those of a Channel.
type wire interface {
	Read(p []byte) (int, error)
	Write(parts [][]byte) (int, error)
	Watch(ready func(), writable bool) error
	Close()
}

// A Call is a slow byte stream, for a handshake. It is safe for concurrent use.
//
// It takes in what the peer writes unasked, so that it can give up its wire as
// soon as the peer hangs up, even if its user has stalled.
type Call struct {
	backend grant.Backend
	peer    grant.DomainID
	attach  attacher

	writing sync.Mutex // keeps each Write in one piece

	mu       sync.Mutex
	wire     wire // nil once ended is set
	unread   bytes.Buffer
	ended    error // what Read returns after unread
	closed   bool
	deadline time.Time
	changed  chan struct{} // closed and replaced when any of the above changes
}

// An attacher gives a new Channel the signals of the call's medium.
type attacher func(c *Channel, own, peer grant.Pages) error

func newCall(backend grant.Backend, peer grant.DomainID, w wire, attach attacher) *Call {
	c := &Call{backend: backend, peer: peer, attach: attach, wire: w, changed: make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watch(false)
	return c
}

// Peer returns the other end's domain.
func (c *Call) Peer() grant.DomainID { return c.peer }

func (c *Call) watch(writable bool) {
	if err := c.wire.Watch(c.serve, writable); err != nil {
		c.end(err)
	}
}

func (c *Call) serve() {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.announce()
	var buf [1024]byte
	for c.wire != nil {
		n, err := c.wire.Read(buf[:])
		c.unread.Write(buf[:n])
		switch {
		case err != nil:
			c.end(err)
		case c.unread.Len() > maxUnread:
			c.end(fmt.Errorf("domain %d sent more than the %d bytes that a handshake may leave unread", c.peer, maxUnread))
		case n == 0:
			c.watch(false) // a Write that still lacks room asks again
			return
		}
	}
}

func (c *Call) end(why error) {
	if c.wire != nil {
		c.wire.Close()
		c.wire, c.ended = nil, why
	}
}

func (c *Call) announce() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// await repeats try, with c.mu held, until it is done or the call may not go on.
func (c *Call) await(try func() (done bool, err error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var expired <-chan time.Time
		if c.closed {
			return net.ErrClosed
		} else if !c.deadline.IsZero() {
			left := time.Until(c.deadline)
			if left <= 0 {
				return os.ErrDeadlineExceeded
			}
			expired = time.After(left)
		}
		if done, err := try(); done || err != nil {
			return err
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-expired:
		}
		c.mu.Lock()
	}
}

// Read returns [io.EOF] after all that the peer wrote before its Close.
func (c *Call) Read(p []byte) (n int, err error) {
	err = c.await(func() (bool, error) {
		if c.unread.Len() == 0 && len(p) > 0 {
			return false, c.ended
		}
		n, _ = c.unread.Read(p) // fails only when empty
		return true, nil
	})
	return n, err
}

// Write drops what a peer that has hung up cannot take, and leaves it to Read to
// say so: that peer may have left its reason.
func (c *Call) Write(p []byte) (n int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	err = c.await(func() (bool, error) {
		if c.wire == nil {
			n = len(p)
			return true, nil
		}
		taken, err := c.wire.Write([][]byte{p[n:]})
		n += taken
		if n < len(p) && err == nil {
			c.watch(true)
		}
		return n == len(p), err
	})
	return n, err
}

// SetDeadline applies to Read, Write and Connect, also to those that are waiting.
func (c *Call) SetDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.deadline = t
	c.announce()
	return nil
}

// Close hangs up. The peer can still read what was written.
func (c *Call) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.closed = true
	c.end(net.ErrClosed)
	c.announce()
	return nil
}
