package control

import (
	"math"
	"time"

	"github.com/xensock/xensock/internal/link/frame"
)

// epoch makes all monitors tick together, so that an idle process wakes once for all.
var epoch = time.Now()

// A Monitor notices a channel that has stopped carrying bytes, and a peer whose guest has
// fallen silent. Set its exported fields, and call Start. One tick sets the timer for the
// next, so ticks need no lock.
type Monitor struct {
	Conn *Conn
	// Timeout is how long the guest may be silent. 0 means for ever.
	Timeout time.Duration
	// Interval is the longest time between two ticks.
	Interval time.Duration
	// Ping is called at each tick, to give the peer's kernel something to acknowledge.
	Ping func()
	// TimedOut is called in its place, and for the last time, when the silence is too long.
	TimedOut func()
	// RingMoved reports whether the peer's ring has brought anything since the last tick.
	RingMoved func() bool
	// Answering, if set, reports whether the peer's kernel holds a call for a new channel.
	Answering func() bool

	timer    *time.Timer
	silence  time.Duration // of the guest
	quiet    time.Duration // since the last byte from the peer's process
	progress progress      // at the last tick
}

// Start begins the ticks. They end by themselves once Conn has been aborted.
func (m *Monitor) Start() {
	if m.Timeout > 0 {
		m.Interval = min(m.Interval, m.Timeout/8)
	}
	m.timer = time.AfterFunc(math.MaxInt64, m.tick)
	m.schedule()
}

// Stop drops the next tick if one is pending, which would keep the link's memory until it was due.
func (m *Monitor) Stop() { m.timer.Stop() }

func (m *Monitor) schedule() { m.timer.Reset(m.Interval - time.Since(epoch)%m.Interval) }

func (m *Monitor) tick() {
	health, open := m.Conn.inspect()
	if !open {
		return
	}
	// Both times grow by one interval for each tick at most, because time for which this
	// guest was paused itself says nothing about the peer.
	m.silence = min(health.silence, m.silence+m.Interval)
	m.quiet += m.Interval
	if health.progress != m.progress {
		m.progress = health.progress
		m.quiet = 0
	}
	answering := m.Answering != nil && m.Answering()
	if m.RingMoved() || answering && !health.futile {
		m.silence = 0
	}
	if m.Timeout > 0 && m.silence >= m.Timeout {
		m.TimedOut()
		return
	}
	// A proxy that has lost its other half still acknowledges packets, but brings no pings.
	nearTimeout := m.Timeout > 0 && m.silence >= m.Timeout*3/8
	m.Conn.setDoubt(health.stalled || nearTimeout || m.quiet >= frame.MaxPingInterval)
	m.Ping()
	m.schedule()
}

// A health is what a tick learns of the channel.
type health struct {
	silence  time.Duration
	stalled  bool // the kernel sends the same bytes again and again
	futile   bool // the path keeps cutting connections, so their signs of life do not count
	progress progress
}

// A progress changes whenever the peer's process has been heard from.
type progress struct {
	serial Serial
	read   uint64
}

// inspect returns the channel's health, unless the connection is closed. It also lets the
// log shrink.
func (c *Conn) inspect() (h health, open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return h, false
	}
	c.reclaimOutLocked()
	c.log.trim()
	h = health{silence: math.MaxInt64, progress: progress{c.tenure.serial, c.lease.Read.Load()}}
	h.futile = c.tenure.futile(c.lease.Acknowledged.Load())
	if !c.tenure.attached() {
		return h, true
	}
	if !h.futile {
		h.silence = c.channel.Silence()
	}
	h.stalled = c.stalledLocked()
	return h, true
}
