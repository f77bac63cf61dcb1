package control

import (
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

// After a waiter has left, the socket goes unread for up to twice idleDelay. A timer that
// is due sooner would make each sleep dearer in a virtual machine.
const idleDelay = 8 * time.Millisecond

// A NetpollChannel is a stream's socket, which waits in Go's own poller. A goroutine that
// sleeps in Wait serves the socket itself, because a hand-off from another goroutine would
// wake a second thread and double TCP's latency. Otherwise a background reader serves it.
//
//	background --a packet comes while someone is in Wait--> nobody
//	nobody --Wait--> waiter --Wait returns--> nobody --idleDelay, or ServeNow--> background
type NetpollChannel struct {
	socket
	conn       net.Conn
	raw        syscall.RawConn
	asWaiter   func(uintptr) bool // serveAsWaiter, bound once so that Wait does not allocate
	empty      atomic.Bool        // the last Read found nothing
	interrupts chan struct{}      // holds the Interrupt that Wait has yet to see

	mu          sync.Mutex
	ready       func()
	writable    bool
	flushing    bool // a goroutine waits for room to write
	server      server
	queued      bool // someone is in Wait, behind the background reader
	parked      bool // the waiter is in Go's poller, or on its way there
	deadlineSet bool // Interrupt has set a deadline, to bring the waiter out
	timer       *time.Timer
	timerSet    bool
	used        bool // somebody has served the socket since the timer was set
}

// A server is who serves the socket now.
type server uint8

const (
	byNobody server = iota
	byBackground
	byWaiter
)

// NewNetpollChannel takes over conn, unless it returns an error.
func NewNetpollChannel(conn net.Conn) (Channel, error) {
	s, raw, err := socketOf(conn)
	if err != nil {
		return nil, err
	}
	c := &NetpollChannel{socket: s, conn: conn, raw: raw, interrupts: make(chan struct{}, 1)}
	c.asWaiter = c.serveAsWaiter
	return c, nil
}

func (c *NetpollChannel) Read(p []byte) (int, error) {
	n, err := c.socket.Read(p)
	c.empty.Store(n == 0)
	return n, err
}

// Watch is that of a Channel.
func (c *NetpollChannel) Watch(ready func(), writable bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ready = ready
	c.writable = writable
	if writable && !c.flushing {
		c.flushing = true
		go func() { _ = c.raw.Write(c.flush) }() // an error means that conn is closed
	}
	return nil
}

func (c *NetpollChannel) flush(uintptr) (done bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.serveLocked()
	c.flushing = c.writable
	return !c.flushing
}

// serveLocked calls ready, for which it drops the mutex. It reports whether there may be
// more to read, because Go's poller tells only of changes.
func (c *NetpollChannel) serveLocked() bool {
	ready := c.ready
	if ready == nil {
		return false
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	ready()
	return !c.empty.Load()
}

// ServeNow starts the background reader without delay, unless somebody serves already.
func (c *NetpollChannel) ServeNow() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.startBackgroundLocked()
}

func (c *NetpollChannel) startBackgroundLocked() {
	if c.server != byNobody || c.ready == nil {
		return
	}
	c.server = byBackground
	go func() {
		_ = c.raw.Read(c.serveInBackground) // an error means that conn is closed
		c.mu.Lock()
		defer c.mu.Unlock()
		c.stopServingLocked()
		syncx.Notify(c.interrupts) // a queued waiter takes over
	}()
}

func (c *NetpollChannel) serveInBackground(uintptr) (done bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.queued {
		if !c.serveLocked() {
			return c.ready == nil
		}
	}
	return true
}

func (c *NetpollChannel) stopServingLocked() {
	c.server = byNobody
	c.used = c.timerSet
	if c.timerSet || c.ready == nil {
		return
	}
	c.timerSet = true
	if c.timer == nil {
		c.timer = time.AfterFunc(idleDelay, c.checkIdle)
	} else {
		c.timer.Reset(idleDelay)
	}
}

func (c *NetpollChannel) checkIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timerSet = c.server == byNobody && c.used
	if c.timerSet {
		c.used = false
		c.timer.Reset(idleDelay)
	} else {
		c.startBackgroundLocked()
	}
}

// Wait returns after Interrupt, or for no reason. It is for one goroutine at a time.
func (c *NetpollChannel) Wait() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queued = c.server == byBackground
	if c.queued || c.ready == nil {
		c.mu.Unlock()
		<-c.interrupts
		c.mu.Lock()
		c.queued = false
		return
	}
	c.server = byWaiter
	c.mu.Unlock()
	_ = c.raw.Read(c.asWaiter) // an error is Interrupt's deadline, or means that conn is closed
	c.mu.Lock()
	if c.deadlineSet {
		_ = c.conn.SetReadDeadline(time.Time{})
	}
	c.parked = false
	c.deadlineSet = false
	c.stopServingLocked()
}

func (c *NetpollChannel) serveAsWaiter(uintptr) (done bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parked = false
	for more := true; ; more = c.serveLocked() {
		select {
		case <-c.interrupts:
			return true
		default:
		}
		if !more {
			c.parked = true
			return false
		}
	}
}

// Interrupt makes the current or next Wait return.
func (c *NetpollChannel) Interrupt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	syncx.Notify(c.interrupts)
	if c.parked && !c.deadlineSet {
		c.deadlineSet = true
		_ = c.conn.SetReadDeadline(time.Unix(1, 0))
	}
}

// Close is that of a Channel.
func (c *NetpollChannel) Close() {
	_ = c.Watch(nil, false)
	// Closing conn waits for calls of ready, which may be waiting for our caller.
	go c.conn.Close()
}
