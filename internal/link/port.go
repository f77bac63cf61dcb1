package link

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/atomicx"
	"github.com/xensock/xensock/ringbuf"
)

// A Port is the part of a link that C may use in place of TrySend and TryRecv;
// port.h says how. Whatever is unusual, C leaves to those two. A ring that C
// moves wakes nobody, so both ends of such a link must poll, or be urged to.
type Port struct {
	In   gate
	Mail atomic.Uint32 // TryRecv has something to do, although In is closed
	// Switching is 1 while the link's own goroutine has work, and may need the core.
	Switching atomic.Uint32
	Reader    ringbuf.Reader
	Out       gate
	// MayGrow is 1 while TrySend should hear that the ring is full. It is 0 once
	// it has, or when the ring has its full size.
	MayGrow atomic.Uint32
	Writer  ringbuf.Writer
	Lease   lease
	// Urged is set to 1 when the peer calls Urge, and when the link ends.
	Urged atomic.Uint32
}

// A gate guards one end of a ring. Its user passes at the cost of two stores,
// and the link can take the ring away whenever the user is not inside.
type gate struct {
	open, busy atomic.Uint32
}

func (g *gate) enter() bool {
	if g.open.Load() == 0 {
		return false
	}
	atomicx.Store32(&g.busy, 1)
	if g.open.Load() == 0 {
		g.leave()
		return false
	}
	return true
}

func (g *gate) leave() { atomicx.Store32(&g.busy, 0) }

// drain waits for the user to leave a gate that has been closed.
func (g *gate) drain() {
	// The user has no fence between marking the gate and looking whether it is open.
	// This runs one on every thread: either it sees the gate closed, or we see
	// its mark. It cannot fail once registered, and no gate opens before that.
	_ = membarrier(membarrierPrivateExpedited)
	waitUntil(func() bool { return g.busy.Load() == 0 })
}

const (
	membarrierPrivateExpedited         = 1 << 3
	membarrierRegisterPrivateExpedited = 1 << 4
)

var registerMembarrier = sync.OnceValue(func() error {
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
