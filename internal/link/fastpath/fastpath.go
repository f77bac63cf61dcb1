// Package fastpath is the memory that a link shares with C, so that C can move a whole
// message without calling Go. "make generate" writes layout.h from the types here, and
// fastpath.h and lease.h are the C code that uses them. Whatever is unusual, C leaves to
// the link.
package fastpath

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/sys/atomicx"
	"github.com/xensock/xensock/ringbuf"
)

// A FastPath has the ends of one link's two rings, and the lease on its socket.
type FastPath struct {
	In Gate // guards Reader
	// InboxPending is 1 while the link's TryRecv has something to do although In is closed.
	InboxPending atomic.Uint32
	// Switching is 1 while the link's own goroutine has work, and may need the core.
	Switching atomic.Uint32
	Reader    ringbuf.Reader
	Out       Gate // guards Writer
	// MayGrow is 1 while the link wants to hear that the sending ring is full.
	MayGrow atomic.Uint32
	Writer  ringbuf.Writer
	Lease   Lease
	// WakeRequested is set to 1 when the peer asks this end to receive, and when the link ends.
	WakeRequested atomic.Uint32
}

// A Gate guards one end of a ring for its one user. The user passes at the cost of two
// plain stores, and the link can take the ring away whenever the user is not inside.
type Gate struct {
	open, busy atomic.Uint32
}

// Enter reports whether the gate is open. If so, the ring stays mapped until Leave.
func (g *Gate) Enter() bool {
	if g.open.Load() == 0 {
		return false
	}
	atomicx.Store32(&g.busy, 1)
	if g.open.Load() == 0 {
		g.Leave()
		return false
	}
	return true
}

// Leave follows each Enter that has succeeded.
func (g *Gate) Leave() { atomicx.Store32(&g.busy, 0) }

// IsOpen reports whether Enter would have succeeded just now.
func (g *Gate) IsOpen() bool { return g.open.Load() == 1 }

// Open lets the user in. RegisterBarrier must have succeeded.
func (g *Gate) Open() { g.open.Store(1) }

// Close keeps the user out from now on, but the user may still be inside.
func (g *Gate) Close() { g.open.Store(0) }

// WaitEmpty waits for the user to leave a gate that has been closed.
func (g *Gate) WaitEmpty() {
	// Enter has no fence between setting busy and reading open. The barrier runs one on
	// every thread, so either the user sees the gate closed, or we see that it is busy.
	// The call cannot fail once the process is registered.
	_ = membarrier(membarrierPrivateExpedited)
	syncx.PollUntil(func() bool { return g.busy.Load() == 0 })
}

const (
	membarrierPrivateExpedited         = 1 << 3
	membarrierRegisterPrivateExpedited = 1 << 4
)

// RegisterBarrier lets this process use the barrier on which gates depend.
var RegisterBarrier = sync.OnceValue(func() error {
	return explainMembarrier(membarrier(membarrierRegisterPrivateExpedited))
})

func explainMembarrier(err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("the membarrier system call fails: %w", err)
	switch {
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		return fmt.Errorf("%w (let the seccomp filter allow it)", err)
	case errors.Is(err, unix.EINVAL):
		return fmt.Errorf("%w (it needs Linux 4.14)", err)
	case errors.Is(err, unix.ENOSYS): // which some filters give too
		return fmt.Errorf("%w (it needs Linux 4.14, and a seccomp filter that allows it)", err)
	}
	return err
}

func membarrier(command uintptr) error {
	if _, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, command, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
