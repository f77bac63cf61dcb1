package vmnet

import (
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/xensock/xensock/ringbuf"
)

// signals are how the two ends of a Channel get each other to look at it. All
// methods are called with the Channel's lock held.
type signals interface {
	// notifyPeer has the peer's serve called.
	notifyPeer()
	// schedule has this end's serve called, and says that a signal is awaited.
	schedule()
	// moved says that bytes have gone in one direction.
	moved(direction)
	// peerDeath returns why the peer will write no more, if it has died.
	peerDeath() error
	lag() time.Duration
	close()
}

type direction uint8

const (
	inbound direction = iota
	outbound
)

// A Channel is a reliable byte stream in shared pages, of which each end writes
// only its own pipe. No method waits, and all are safe for concurrent use.
type Channel struct {
	mu        sync.Mutex // guards all fields
	own, peer pipe
	cleanups  []func() error // give back the pages, at Close
	signals   signals        // nil only while the channel is being made
	closed    bool
	damage    error
	proof     [proofSize]byte // as in own

	// These private positions are the ones that count, since the peer can change the shared ones.
	written, read uint64
	taken         uint64    // of written, by the peer
	stuckSince    time.Time // when taken last moved, or last fell behind written

	ready    func()
	writable bool
}

// Read returns 0 and nil if nothing is there. After all the data it returns
// [io.EOF] if the peer closed, and another error if it died.
func (c *Channel) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	unread, err := c.unread()
	p = p[:min(len(p), unread)]
	if len(p) == 0 {
		return 0, err
	}
	n := copy(p, c.peer.data[c.read%uint64(len(c.peer.data)):])
	copy(p[n:], c.peer.data)
	if !c.ownsPipe() {
		return 0, c.damage
	}
	c.read += uint64(len(p))
	// Orders the copy before the peer's reuse of the room, and before the look at
	// blocked: either the peer sees the room, or this sees its request.
	c.own.read.Store(c.read)
	if c.peer.blocked.Load() != 0 {
		c.signals.notifyPeer()
	}
	c.signals.moved(inbound)
	return len(p), nil
}

// ownsPipe reports whether this end's pipe is as it left it. If not, the pages have been
// replaced: what was read from them is void, and nothing may be stored there.
func (c *Channel) ownsPipe() bool {
	if c.own.proof == c.proof && c.own.written.Load() == c.written && c.own.read.Load() == c.read {
		return true
	}
	if c.damage == nil {
		c.damage = fmt.Errorf("the control channel: %w", ringbuf.ErrReplaced)
		c.signals.schedule()
	}
	return false
}

// unread returns how much there is to read, or why there will be no more.
func (c *Channel) unread() (int, error) {
	// A peer writes, closes and dies in that order, so look in the reverse.
	end := c.signals.peerDeath()
	if c.peer.closed.Load() != 0 {
		end = io.EOF
	}
	written := c.peer.written.Load()
	if c.ownsPipe() && written-c.read > uint64(len(c.peer.data)) {
		c.damaged("written", written, c.read)
	}
	if c.damage != nil {
		return 0, c.damage
	} else if written == c.read {
		return 0, end
	}
	return int(written - c.read), nil
}

// room returns how much Write can take.
func (c *Channel) room() int {
	taken := c.peer.read.Load()
	if !c.ownsPipe() {
		return 0
	}
	if taken-c.taken > c.written-c.taken {
		c.damaged("read", taken, c.written)
	} else if taken != c.taken {
		c.taken = taken
		if taken != c.written {
			c.stuckSince = time.Now()
		}
	}
	return len(c.own.data) - int(c.written-c.taken)
}

func (c *Channel) damaged(verb string, claimed, own uint64) {
	if c.damage == nil {
		c.damage = fmt.Errorf("the control channel is corrupt: the peer claims to have %s %d bytes, and this end is at %d", verb, claimed, own)
		c.signals.schedule()
	}
}

// Write takes as much of parts as fits, which may be nothing.
func (c *Channel) Write(parts [][]byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	room := c.room()
	if c.damage != nil {
		return 0, c.damage
	}
	if c.taken == c.written {
		c.stuckSince = time.Now()
	}
	total := 0
	for _, part := range parts {
		part = part[:min(len(part), room-total)]
		n := copy(c.own.data[c.written%uint64(len(c.own.data)):], part)
		copy(c.own.data, part[n:])
		c.written += uint64(len(part))
		total += len(part)
	}
	if total > 0 {
		// Orders the bytes before the news of them.
		c.own.written.Store(c.written)
		c.signals.notifyPeer()
		c.signals.moved(outbound)
	}
	return total, nil
}

// Watch has ready called, from another goroutine and with no lock held, for as
// long as Read has data or an error or, if writable, Write has room. A nil ready
// stops the calls.
//
// Over a region, each Watch also has the channel polled as if it had just had
// traffic. So call it again before sleeping until the peer writes, if the peer
// was busy a moment ago: it is cheap, and Lag holds only then.
func (c *Channel) Watch(ready func(), writable bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	writable = writable && ready != nil
	switch {
	case !c.ownsPipe():
	case writable:
		c.own.blocked.Store(1)
	case c.writable:
		c.own.blocked.Store(0)
	}
	c.ready = ready
	c.writable = writable
	if ready != nil {
		c.signals.schedule()
	}
	return nil
}

// due returns ready if it should be called now.
func (c *Channel) due() func() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.ready == nil {
		return nil
	}
	hasRoom := c.writable && c.room() > 0
	if n, err := c.unread(); n > 0 || err != nil || hasRoom {
		return c.ready
	}
	return nil
}

// serve calls ready if that is due, and reports whether it is due again.
func (c *Channel) serve() (again bool) {
	ready := c.due()
	if ready == nil {
		return false
	}
	ready()
	return c.due() != nil
}

// Silence returns for how long the peer's process has read none of the bytes
// that wait for it, or 0 if none do.
func (c *Channel) Silence() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.room() == len(c.own.data) {
		return 0
	}
	return time.Since(c.stuckSince)
}

// Lag returns how long a write may take to be noticed by a peer that was busy a
// moment ago. It is 0 where the peer gets an interrupt.
func (c *Channel) Lag() time.Duration { return c.signals.lag() }

// Close does not wait for a ready that is running or about to. The peer can
// still read what was written.
func (c *Channel) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	c.closed = true
	c.ready = nil
	if c.signals != nil {
		if c.ownsPipe() {
			c.own.closed.Store(1)
			c.signals.notifyPeer()
		}
		c.signals.close()
	}
	for _, cleanup := range c.cleanups {
		_ = cleanup() // damage to the back end shows at its next offer
	}
}
