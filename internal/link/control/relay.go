package control

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A relay tells Go's own poller when a Poller's sockets are ready, and can be switched off, which
// a descriptor in Go's poller cannot. Waiting in a system call instead would keep one of the
// runtime's few Ps, and each frame would have to wake a second thread for the goroutine that it is for.
type relay struct {
	source int      // the Poller's epoll descriptor
	file   *os.File // an epoll descriptor that watches only source
	raw    syscall.RawConn
}

func newRelay(source int) (*relay, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("epoll_create: %w", err)
	}
	addErr := unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, source, &unix.EpollEvent{Events: unix.EPOLLIN})
	modeErr := unix.SetNonblock(fd, true)
	file := os.NewFile(uintptr(fd), "epoll")
	raw, rawErr := file.SyscallConn()
	// This fails unless Go's poller has taken the descriptor.
	pollErr := file.SetDeadline(time.Time{})
	if err := errors.Join(addErr, modeErr, rawErr, pollErr); err != nil {
		file.Close()
		return nil, fmt.Errorf("epoll_ctl: %w", err)
	}
	return &relay{source: source, file: file, raw: raw}, nil
}

// await calls done at once, and again whenever a socket has become ready, until it reports true
// or the relay is closed.
func (r *relay) await(done func() bool) {
	_ = r.raw.Read(func(uintptr) bool { return done() })
}

// pass sets the events that reach Go's poller. It fails only if the relay is closed.
func (r *relay) pass(events uint32) {
	_ = r.raw.Control(func(fd uintptr) {
		_ = unix.EpollCtl(int(fd), unix.EPOLL_CTL_MOD, r.source, &unix.EpollEvent{Events: events})
	})
}

func (r *relay) close() { r.file.Close() }
