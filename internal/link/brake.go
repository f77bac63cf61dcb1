package link

import (
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// brakeBits are the reasons that a Stream may not read, or not write.
type brakeBits = uint32

const (
	brakeClosed brakeBits = 1 << iota
	brakeShut
	brakeExpired
)

// A brake stops one direction of a Stream, at the cost of a load to its user.
type brake struct {
	bits atomic.Uint32
	hint func() // makes a sleeping user look again

	clock    sync.Mutex
	deadline time.Time
	timer    *time.Timer
}

func (b *brake) err() error {
	switch bits := b.bits.Load(); {
	case bits == 0:
		return nil
	case bits&brakeClosed != 0:
		return net.ErrClosed
	case bits&brakeShut != 0:
		return ErrWriteClosed
	}
	return os.ErrDeadlineExceeded
}

// apply stops the direction for good, and returns the bits from before.
func (b *brake) apply(bit brakeBits) brakeBits {
	b.clock.Lock()
	defer b.clock.Unlock()
	if b.timer != nil {
		b.timer.Stop()
	}
	defer b.hint()
	return b.bits.Or(bit)
}

func (b *brake) setDeadline(t time.Time) error {
	b.clock.Lock()
	defer b.clock.Unlock()
	if b.bits.Load()&brakeClosed != 0 {
		return net.ErrClosed
	}
	b.deadline = t
	b.update()
	return nil
}

// update needs b.clock. A timer may fire for an earlier deadline, so it decides nothing.
func (b *brake) update() {
	if b.timer != nil {
		b.timer.Stop()
	}
	left := time.Until(b.deadline)
	if !b.deadline.IsZero() && left <= 0 {
		b.bits.Or(brakeExpired)
		b.hint()
		return
	}
	b.bits.And(^brakeExpired)
	switch {
	case b.deadline.IsZero() || b.bits.Load() != 0:
	case b.timer != nil:
		b.timer.Reset(left)
	default:
		b.timer = time.AfterFunc(left, func() {
			b.clock.Lock()
			defer b.clock.Unlock()
			b.update()
		})
	}
}
