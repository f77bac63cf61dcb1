package stream

import (
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// These are the reasons for which a Stream may not read, or may not write.
const (
	closed uint32 = 1 << iota
	writeClosed
	expired
)

// stopFlags stop one direction of a Stream. Checking them costs its user one load.
type stopFlags struct {
	bits atomic.Uint32
	hint func() // makes a sleeping user look again

	mu       sync.Mutex
	deadline time.Time
	timer    *time.Timer
}

func (f *stopFlags) none() bool { return f.bits.Load() == 0 }

func (f *stopFlags) err() error {
	switch bits := f.bits.Load(); {
	case bits == 0:
		return nil
	case bits&closed != 0:
		return net.ErrClosed
	case bits&writeClosed != 0:
		return ErrWriteClosed
	}
	return os.ErrDeadlineExceeded
}

// set stops the direction for good, and returns the bits from before.
func (f *stopFlags) set(bit uint32) uint32 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer != nil {
		f.timer.Stop()
	}
	before := f.bits.Or(bit)
	f.hint()
	return before
}

func (f *stopFlags) setDeadline(t time.Time) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bits.Load()&closed != 0 {
		return net.ErrClosed
	}
	f.deadline = t
	f.updateLocked()
	return nil
}

// updateLocked reads the clock anew, because a timer may fire for an earlier deadline.
func (f *stopFlags) updateLocked() {
	if f.timer != nil {
		f.timer.Stop()
	}
	left := time.Until(f.deadline)
	if !f.deadline.IsZero() && left <= 0 {
		f.bits.Or(expired)
		f.hint()
		return
	}
	f.bits.And(^expired)
	switch {
	case f.deadline.IsZero() || !f.none():
	case f.timer != nil:
		f.timer.Reset(left)
	default:
		f.timer = time.AfterFunc(left, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.updateLocked()
		})
	}
}
