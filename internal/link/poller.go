package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// standBy is how often the poller's goroutine looks whether the caller of poll
// has gone off to compute.
const standBy = 20 * time.Millisecond

// Sockets lets C spare itself the call of Poll while no channel is ready.
type Sockets struct {
	Epoll  uint32        // a descriptor that is readable while Poll has work
	Polled atomic.Uint32 // C sets it to 1 at each look
}

// Sockets returns the node's sockets.
func (n *Node) Sockets() *Sockets { return n.poller.shared }

// A poller serves a node's channels: on the thread that calls poll, or else on
// a goroutine. The channels are kept from Go's own poller, which would wake a
// thread for every packet, on the one core that a pinned rank is spinning on.
type poller struct {
	epoll       int
	shared      *Sockets
	stopWaiting func()

	serving sync.Mutex
	events  [64]unix.EpollEvent

	mu     sync.Mutex
	ready  map[int]func()
	closed bool
}

// newPoller leaves the waiting to Go's own poller if asked, which suits a process
// that never calls poll.
func newPoller(inGo bool) (*poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("epoll_create: %w", err)
	}
	p := &poller{epoll: epoll, shared: &Sockets{Epoll: uint32(epoll)}, ready: map[int]func(){}}
	wait := p.waitOnThread
	if inGo {
		wait = p.waitInGo
	}
	stop, err := wait()
	if err != nil {
		unix.Close(epoll)
		return nil, err
	}
	p.stopWaiting = sync.OnceFunc(stop)
	return p, nil
}

// waitOnThread waits in a system call, but stands by while somebody calls poll.
func (p *poller) waitOnThread() (stop func(), err error) {
	stopped, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	var waiting sync.WaitGroup
	waiting.Go(func() {
		fds := []unix.PollFd{{Fd: int32(stopped), Events: unix.POLLIN}, {Fd: int32(p.epoll), Events: unix.POLLIN}}
		for fds[0].Revents == 0 {
			if p.shared.Polled.Swap(0) == 1 {
				_, _ = unix.Poll(fds[:1], int(standBy.Milliseconds()))
			} else if _, err := unix.Poll(fds, -1); err == nil {
				p.serve()
			}
		}
	})
	return func() {
		_, _ = unix.Write(stopped, binary.NativeEndian.AppendUint64(nil, 1))
		waiting.Wait()
		unix.Close(stopped)
	}, nil
}

// waitInGo needs no system call that waits: with GOMAXPROCS=1, one stops all
// goroutines for up to 10 ms.
func (p *poller) waitInGo() (stop func(), err error) {
	fd, err := unix.FcntlInt(uintptr(p.epoll), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("dup: %w", err)
	}
	err = unix.SetNonblock(fd, true)
	file := os.NewFile(uintptr(fd), "epoll")
	raw, rawErr := file.SyscallConn()
	if err := errors.Join(err, rawErr); err != nil {
		file.Close()
		return nil, err
	}
	go func() {
		// Go's poller tells only of changes, so all that is ready must be served.
		_ = raw.Read(func(uintptr) bool {
			for ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}; ; {
				p.serve()
				if n, err := unix.Poll(ready, 0); n == 0 && err == nil {
					return false
				}
			}
		})
	}()
	return func() { file.Close() }, nil
}

func (p *poller) poll() {
	p.shared.Polled.Store(1)
	p.serve()
}

func (p *poller) serve() {
	p.serving.Lock()
	defer p.serving.Unlock()
	n, _ := unix.EpollWait(p.epoll, p.events[:], 0)
	for _, event := range p.events[:max(n, 0)] {
		p.mu.Lock()
		ready := p.ready[int(event.Fd)]
		p.mu.Unlock()
		if ready != nil {
			ready()
		}
	}
}

// watch has ready called while fd is readable, or, if asked, writable.
func (p *poller) watch(fd int, ready func(), writable bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return ErrClosed
	}
	op, event := unix.EPOLL_CTL_MOD, unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}
	if p.ready[fd] == nil {
		op = unix.EPOLL_CTL_ADD
	}
	if writable {
		event.Events |= unix.EPOLLOUT
	}
	if err := unix.EpollCtl(p.epoll, op, fd, &event); err != nil {
		return fmt.Errorf("epoll_ctl: %w", err)
	}
	p.ready[fd] = ready
	return nil
}

func (p *poller) forget(fd int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed && p.ready[fd] != nil {
		_ = unix.EpollCtl(p.epoll, unix.EPOLL_CTL_DEL, fd, nil)
		delete(p.ready, fd)
	}
}

func (p *poller) close() {
	p.stopWaiting()
	p.mu.Lock()
	again := p.closed
	p.closed = true
	p.mu.Unlock()
	if again {
		return
	}
	p.serving.Lock()
	defer p.serving.Unlock()
	unix.Close(p.epoll)
	p.epoll = -1
}
