package grant

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/granthook"
	"github.com/xensock/xensock/internal/sys/xen"
)

// xenRetry is how long a wait takes that has failed.
const xenRetry = 20 * time.Millisecond

// A xenSleeper sends and awaits wake-ups, until it is stopped.
type xenSleeper struct {
	channel *xen.Channel
	stopped atomic.Bool
	inUse   sync.RWMutex // keeps the descriptor open under its users
}

var _ granthook.Parker = (*xenSleeper)(nil)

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

func (s *xenSleeper) Wait() { s.sleep((*xen.Channel).Wait) }
func (s *xenSleeper) Park() { s.sleep((*xen.Channel).Park) }

func (s *xenSleeper) sleep(wait func(*xen.Channel) error) {
	if !s.enter() {
		return
	}
	defer s.inUse.RUnlock()
	if wait(s.channel) != nil {
		// Callers look again and come back, which must not become a spin.
		time.Sleep(xenRetry)
	}
}

func (s *xenSleeper) Interrupt() { s.channel.Interrupt() }

// stop ends any Wait and closes the channel. Call it once.
func (s *xenSleeper) stop() error {
	s.stopped.Store(true)
	s.Interrupt()
	s.inUse.Lock()
	defer s.inUse.Unlock()
	return s.channel.Close()
}
