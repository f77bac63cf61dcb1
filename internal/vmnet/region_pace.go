package vmnet

import (
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
)

const (
	// A poller pauses for an eighth of the time that it has been idle, within these.
	shortestPause = 20 * time.Microsecond
	longestPause  = 20 * time.Millisecond
	// busyLag is the shortest pause, and the time that a thread takes to wake.
	busyLag = 100 * time.Microsecond

	// Bytes that follow others within burstGap, on one channel and in one
	// direction, are traffic. Lone ones count only after loneGap without any, or
	// the pings of a thousand idle links would keep the poller at full speed.
	burstGap = 200 * time.Millisecond
	loneGap  = time.Second
)

// A moment is a monotonic time that fits in a word. Zero is long ago.
type moment int64

var longAgo = time.Now().Add(-time.Hour)

func now() moment                             { return moment(time.Since(longAgo)) }
func (m moment) since(t moment) time.Duration { return time.Duration(m - t) }

// A pace times a poller's pauses, without holding a thread.
//
// Go's timers are a millisecond late in a process that is idle, and its poller
// is consulted only every ten in one that is busy. So a short pause ends with a
// timerfd or a deadline on it, whichever is noticed first. A long one does
// without the deadline, which would triple the cost of being idle.
type pace struct {
	busy, lone  atomic.Int64 // moments
	length      atomic.Int64 // of the latest pause
	interrupted atomic.Bool

	timer *os.File
	raw   syscall.RawConn
	armed bool
	await func(fd uintptr) bool // is made once, so that a pause allocates nothing
}

func newPace() (*pace, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, advice.Explain(fmt.Errorf("cannot make a timer to poll the region by: %w", err))
	}
	p := &pace{timer: os.NewFile(uintptr(fd), "timerfd")}
	if err = p.timer.SetReadDeadline(time.Time{}); err == nil {
		p.raw, err = p.timer.SyscallConn()
	}
	if err != nil {
		p.close()
		return nil, fmt.Errorf("cannot make a timer to poll the region by: %w", err)
	}
	p.await = p.arm
	return p, nil
}

// traffic notes that bytes have moved. last is when they did before, on that channel.
func (p *pace) traffic(last *moment) {
	t := now()
	if t.since(*last) < burstGap || t.since(moment(p.lone.Swap(int64(t)))) >= loneGap {
		p.hurry(t)
	}
	*last = t
}

// hurry makes the pauses short again, from the present one on.
func (p *pace) hurry(t moment) {
	p.busy.Store(int64(t))
	if time.Duration(p.length.Load()) > shortestPause {
		p.interrupt()
	}
}

// interrupt ends the present or the next pause.
func (p *pace) interrupt() {
	if !p.interrupted.Swap(true) {
		_ = p.timer.SetReadDeadline(longAgo) // fails only after close
	}
}

func (p *pace) pause() {
	busy := p.busy.Load()
	length := min(max(now().since(moment(busy))/8, shortestPause), longestPause)
	p.length.Store(int64(length))
	var deadline time.Time
	if length < longestPause/4 {
		deadline = time.Now().Add(length)
	}
	_ = p.timer.SetReadDeadline(deadline) // newPace has seen it work
	// Either hurry sees the new length, or this sees the new moment.
	if p.interrupted.Swap(false) || length > shortestPause && p.busy.Load() != busy {
		return
	}
	p.armed = false
	_ = p.raw.Read(p.await) // the deadline is as good as the timer
	p.interrupted.Store(false)
}

// arm is called once before the wait, and once after.
func (p *pace) arm(fd uintptr) (done bool) {
	if p.armed {
		return true
	}
	p.armed = true
	setTimer(fd, time.Duration(p.length.Load()))
	return false
}

func (p *pace) close() { p.timer.Close() }
