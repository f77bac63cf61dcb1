package control

import (
	"math"
	"time"
)

// epoch makes all monitors tick together, so that an idle process wakes once for all.
var epoch = time.Now()

// A Monitor notices a peer whose guest has fallen silent. Set its exported fields, and
// call Start. One tick sets the timer for the next, so ticks need no lock.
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

	timer   *time.Timer
	silence time.Duration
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
	silence, open := m.Conn.silence()
	if !open {
		return
	}
	// Silence grows by one interval for each tick at most, because time for which this
	// guest was paused itself says nothing about the peer.
	m.silence = min(silence, m.silence+m.Interval)
	if m.Timeout > 0 && m.silence >= m.Timeout {
		m.TimedOut()
		return
	}
	m.Ping()
	m.schedule()
}
