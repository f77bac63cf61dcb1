package grant

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/xen"
)

// xenNap is how late Interrupt may be in a guest that has no ports for a bell.
const xenNap = 20 * time.Millisecond

// A xenSleeper sends and awaits wake-ups. Wait reads the channel on the caller's
// own thread, since Go's poller would add system calls and a hand-off to each.
type xenSleeper struct {
	self        xen.Domain
	channel     *xen.Channel
	interrupted atomic.Bool
	stopped     atomic.Bool
	// bell is a xen.Port, or zero. The first Wait makes it, so that an end that
	// only polls spends no ports on it.
	bell atomic.Uint32

	inUse sync.RWMutex // keeps the descriptor open under its users
}

// enter reports whether the channel may be used until s.inUse.RUnlock.
func (s *xenSleeper) enter() bool {
	// Only stop takes the lock for writing, and nobody should queue behind it.
	if !s.inUse.TryRLock() {
		return false
	}
	if s.stopped.Load() {
		s.inUse.RUnlock()
		return false
	}
	return true
}

func (s *xenSleeper) Wake() {
	if s.enter() {
		s.channel.Signal()
		s.inUse.RUnlock()
	}
}

func (s *xenSleeper) Wait() {
	if !s.enter() {
		return
	}
	defer s.inUse.RUnlock()
	if s.bell.Load() == 0 {
		if bell, err := s.channel.AddBell(s.self); err == nil {
			s.bell.Store(uint32(bell))
		}
	}
	// The bell is stored before the flags are read, and ring is called after they
	// are set: either this sees a flag, or the bell rings.
	for woken := false; !s.interrupted.Swap(false) && !s.stopped.Load() && !woken; {
		var err error
		if s.bell.Load() != 0 {
			woken, err = true, s.channel.Wait()
		} else {
			woken, err = s.channel.WaitAtMost(xenNap)
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			// Callers look again and come back, which must not become a spin.
			time.Sleep(xenNap)
			woken = true
		}
	}
}

func (s *xenSleeper) Interrupt() {
	if !s.interrupted.Swap(true) && s.enter() {
		s.ring()
		s.inUse.RUnlock()
	}
}

func (s *xenSleeper) ring() {
	if bell := xen.Port(s.bell.Load()); bell != 0 {
		s.channel.Ring(bell)
	}
}

// stop ends any Wait and closes the channel. Call it once.
func (s *xenSleeper) stop() error {
	s.stopped.Store(true)
	s.ring()
	s.inUse.Lock()
	defer s.inUse.Unlock()
	return s.channel.Close()
}
