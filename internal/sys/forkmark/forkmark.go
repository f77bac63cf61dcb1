// Package forkmark marks the descriptors that a forked child must close. A child
// that kept them would hide its parent's death, and keep its pages.
//
// Only a C program forks without exec, and its child cannot call Go. So the mark
// is kept by the kernel, where it follows dup and cannot go stale: it is the
// signal for asynchronous I/O, which these descriptors never ask for.
package forkmark

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Signal is what F_GETSIG gives for a marked descriptor. No program would choose it.
const Signal = unix.SIGSTOP

// Set marks fd. If that fails, the descriptor is no less usable.
func Set(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(Signal)) }

// Control marks a new socket. It is for a net.Dialer or net.ListenConfig.
func Control(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) { Set(int(fd)) })
}

// Socket marks a connection or listener.
func Socket(c syscall.Conn) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = Control("", "", raw) // an error means that it is closed
	}
}
