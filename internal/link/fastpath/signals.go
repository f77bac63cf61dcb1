package fastpath

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
)

// Signals tell C, which polls them, when a call into the node is worth its cost.
type Signals struct {
	Arrivals atomic.Uint32 // links that have started, and that C has not fetched
	Sockets  atomic.Uint32 // links that receive on TCP
	Armed    atomic.Uint32 // C sets it to 1 before it waits for the Alarm
}

// Sockets lets C find out by itself whether any control connection is ready.
type Sockets struct {
	Epoll  uint32        // a descriptor that is readable while one is
	Polled atomic.Uint32 // C sets it to 1 at each look
}

// An Alarm wakes the C thread that receives for a process while its caller computes.
type Alarm struct {
	Signals *Signals

	mu   sync.Mutex
	fd   int
	open bool
}

// Descriptor returns an eventfd that lasts until Close.
func (a *Alarm) Descriptor() (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.open {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		if err != nil {
			return 0, advice.Explain(fmt.Errorf("eventfd: %w", err))
		}
		a.fd = fd
		a.open = true
	}
	return a.fd, nil
}

// Raise writes to the descriptor, once for each time that Signals.Armed has been set.
// A nil Alarm does nothing.
func (a *Alarm) Raise() {
	if a == nil || !a.Signals.Armed.CompareAndSwap(1, 0) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open {
		// This fails only if the counter is full, and the alarm is then raised already.
		_, _ = unix.Write(a.fd, binary.NativeEndian.AppendUint64(nil, 1))
	}
}

// Close closes the descriptor.
func (a *Alarm) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open {
		unix.Close(a.fd)
		a.open = false
	}
}
