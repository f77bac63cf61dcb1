package fastpath

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
)

// Signals tell C, which polls them, when a call into the node is worth its cost.
type Signals struct {
	Arrivals atomic.Uint32 // links that have started, and that C has not fetched
	Sockets  atomic.Uint32 // links that receive on TCP
	Armed    atomic.Uint32 // C sets it to 1 before it waits for the Alarm
	Asleep   atomic.Uint32 // C sets it to 1 before a blocked caller sleeps
	Doorbell Doorbell
}

// StandBy is how long Go leaves the sockets alone each time that it finds Sockets.Polled set.
const StandBy = 20 * time.Millisecond

// Sockets lets C find out by itself whether any control connection is ready.
type Sockets struct {
	Epoll  uint32        // a descriptor that is readable while one is
	Polled atomic.Uint32 // C sets it to 1 at each look. Go serves the sockets promptly only while it is 0.
}

// standingBy is the value of Sockets.Polled after Go has seen a look.
const standingBy = 2

// ShouldStandBy reports whether anyone has looked at the sockets since its last call.
func (s *Sockets) ShouldStandBy() bool {
	wasPolled := s.Polled.CompareAndSwap(1, standingBy)
	if !wasPolled {
		s.Polled.CompareAndSwap(standingBy, 0)
	}
	return wasPolled
}

// An Alarm wakes two of C's threads: the helper, which receives for a process while its
// caller computes, and a caller that sleeps.
type Alarm struct {
	Signals *Signals

	// ForC is set if C does the waiting for the links, at both ends. It listens to no event channel.
	ForC atomic.Bool

	helper, sleeper eventCounter
}

// Descriptor returns the helper's eventfd, which lasts until Close.
func (a *Alarm) Descriptor() (int, error) { return a.helper.descriptor() }

// SleeperDescriptor returns the sleeping caller's eventfd, which lasts until Close.
func (a *Alarm) SleeperDescriptor() (int, error) { return a.sleeper.descriptor() }

// Raise wakes the sleeper, and wakes the helper once for each time that Signals.Armed has
// been set. A nil Alarm does nothing.
func (a *Alarm) Raise() {
	a.WakeSleeper()
	if a != nil && a.Signals.Armed.CompareAndSwap(1, 0) {
		a.helper.add()
	}
}

// WakeSleeper wakes the sleeper once for each time that Signals.Asleep has been set. A nil
// Alarm does nothing.
func (a *Alarm) WakeSleeper() {
	if a != nil && a.Signals.Asleep.Load() == 1 && a.Signals.Asleep.CompareAndSwap(1, 0) {
		a.sleeper.add()
	}
}

// Close closes the descriptors.
func (a *Alarm) Close() {
	a.helper.close()
	a.sleeper.close()
}

// An eventCounter is an eventfd that is made when it is first needed.
type eventCounter struct {
	mu   sync.Mutex
	fd   int
	open bool
}

func (c *eventCounter) descriptor() (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.open {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		if err != nil {
			return 0, advice.Explain(fmt.Errorf("eventfd: %w", err))
		}
		c.fd = fd
		c.open = true
	}
	return c.fd, nil
}

func (c *eventCounter) add() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open {
		// This fails only if the counter is full, and it is then readable already.
		_, _ = unix.Write(c.fd, binary.NativeEndian.AppendUint64(nil, 1))
	}
}

func (c *eventCounter) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open {
		unix.Close(c.fd)
		c.open = false
	}
}
