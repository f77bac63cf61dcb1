package link

import (
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

// A parkedChannel goes unread for up to twice absence after a waiter has left it.
// A timer that is nearer makes each sleep dearer in a virtual machine.
const absence = 8 * time.Millisecond

// A parkedChannel is a socket that waits in Go's own poller. A sleeping reader or
// writer serves it itself, as a hand-off from another goroutine would wake a
// second thread and double TCP's latency. A deputy serves it in their absence.
//
//	deputy --a packet comes while someone is in Wait--> nobody
//	nobody --Wait--> waiter --Wait returns--> nobody --absence, or Attend--> deputy
type parkedChannel struct {
	socket
	conn    net.Conn
	raw     syscall.RawConn
	drained atomic.Bool // the last Read found nothing
	// interrupts holds the Interrupt that Wait has yet to see.
	interrupts chan struct{}
	asWaiter   func(uintptr) bool // serveAsWaiter, bound once

	mu       sync.Mutex
	ready    func()
	writable bool
	flushing bool // a goroutine waits for room
	server   server
	wanted   bool // someone is in Wait, behind the deputy
	parked   bool // the waiter is in Go's poller, or on its way there
	kicked   bool // and was sent a deadline
	visited  bool // since the timer was set
	timer    *time.Timer
	timing   bool
}

type server uint8

const (
	byNobody server = iota
	byDeputy
	byWaiter
)

// NewTCPChannel makes a Stream's channel, which takes over conn if there is no error.
func NewTCPChannel(conn net.Conn) (Channel, error) {
	s, raw, err := socketOf(conn)
	if err != nil {
		return nil, err
	}
	c := &parkedChannel{socket: s, conn: conn, raw: raw, interrupts: make(chan struct{}, 1)}
	c.asWaiter = c.serveAsWaiter
	return c, nil
}

func (c *parkedChannel) Read(p []byte) (int, error) {
	n, err := c.socket.Read(p)
	c.drained.Store(n == 0)
	return n, err
}

func (c *parkedChannel) Watch(ready func(), writable bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ready, c.writable = ready, writable
	if writable && !c.flushing {
		c.flushing = true
		go func() { _ = c.raw.Write(c.flush) }() // an error means that conn is closed
	}
	return nil
}

func (c *parkedChannel) flush(uintptr) (done bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.serve()
	c.flushing = c.writable
	return !c.flushing
}

// serve needs c.mu, and drops it meanwhile. It reports whether there may be more
// to read: Go's poller tells only of changes.
func (c *parkedChannel) serve() bool {
	ready := c.ready
	if ready == nil {
		return false
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	ready()
	return !c.drained.Load()
}

// Attend has the channel served now.
func (c *parkedChannel) Attend() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deputize()
}

func (c *parkedChannel) deputize() {
	if c.server != byNobody || c.ready == nil {
		return
	}
	c.server = byDeputy
	go func() {
		_ = c.raw.Read(c.serveAsDeputy) // an error means that conn is closed
		c.mu.Lock()
		defer c.mu.Unlock()
		c.vacate()
		syncx.Notify(c.interrupts) // so that the one who wants to takes over
	}()
}

func (c *parkedChannel) serveAsDeputy(uintptr) (done bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.wanted {
		if !c.serve() {
			return c.ready == nil
		}
	}
	return true
}

func (c *parkedChannel) vacate() {
	c.server, c.visited = byNobody, c.timing
	if c.timing || c.ready == nil {
		return
	}
	c.timing = true
	if c.timer == nil {
		c.timer = time.AfterFunc(absence, c.lookIn)
	} else {
		c.timer.Reset(absence)
	}
}

func (c *parkedChannel) lookIn() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timing = c.server == byNobody && c.visited
	if c.timing {
		c.visited = false
		c.timer.Reset(absence)
	} else {
		c.deputize()
	}
}

// Wait returns after Interrupt, or for no reason. It is for one goroutine at a time.
func (c *parkedChannel) Wait() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wanted = c.server == byDeputy
	if c.wanted || c.ready == nil {
		c.mu.Unlock()
		<-c.interrupts
		c.mu.Lock()
		c.wanted = false
		return
	}
	c.server = byWaiter
	c.mu.Unlock()
	_ = c.raw.Read(c.asWaiter) // an error is Interrupt's deadline, or means that conn is closed
	c.mu.Lock()
	if c.kicked {
		_ = c.conn.SetReadDeadline(time.Time{})
	}
	c.parked, c.kicked = false, false
	c.vacate()
}

func (c *parkedChannel) serveAsWaiter(uintptr) (done bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parked = false
	for more := true; ; more = c.serve() {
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
func (c *parkedChannel) Interrupt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	syncx.Notify(c.interrupts)
	if c.parked && !c.kicked {
		c.kicked = true
		_ = c.conn.SetReadDeadline(time.Unix(1, 0))
	}
}

func (c *parkedChannel) Close() {
	_ = c.Watch(nil, false)
	// This waits for calls of ready, which may be waiting for our caller.
	go c.conn.Close()
}
