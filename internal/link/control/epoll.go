package control

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/link/fastpath"
)

// A Poller serves the sockets of a node: on the thread that calls Poll, or else on a
// goroutine. It keeps them from Go's own poller, which would wake a thread for every
// packet, on the one core on which a pinned rank is spinning.
type Poller struct {
	Sockets     *fastpath.Sockets
	stopWaiting func()

	// serving is held while callbacks run, and so comes before every lock of a link.
	serving sync.Mutex
	epoll   int // changes only in Close, once closed is set
	events  [64]unix.EpollEvent

	mu     sync.Mutex
	ready  map[int]func() // by descriptor
	closed bool
}

// NewPoller leaves the waiting to Go's own poller if asked, which suits a process that
// never calls Poll.
func NewPoller(inGo bool) (*Poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("epoll_create: %w", err)
	}
	p := &Poller{epoll: epoll, Sockets: &fastpath.Sockets{Epoll: uint32(epoll)}, ready: map[int]func(){}}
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

// waitOnThread waits in a system call, but stands by while somebody calls Poll.
func (p *Poller) waitOnThread() (stop func(), err error) {
	stopped, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	var waiting sync.WaitGroup
	waiting.Go(func() {
		fds := []unix.PollFd{{Fd: int32(stopped), Events: unix.POLLIN}, {Fd: int32(p.epoll), Events: unix.POLLIN}}
		for fds[0].Revents == 0 {
			if p.Sockets.Polled.Swap(0) == 1 {
				_, _ = unix.Poll(fds[:1], int(fastpath.StandBy.Milliseconds()))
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
func (p *Poller) waitInGo() (stop func(), err error) {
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
			ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
			for {
				p.serve()
				if n, err := unix.Poll(ready, 0); n == 0 && err == nil {
					return false
				}
			}
		})
	}()
	return func() { file.Close() }, nil
}

// Poll serves the sockets that are ready. While it is called often, no other thread
// wakes up to do so.
func (p *Poller) Poll() {
	p.Sockets.Polled.Store(1)
	p.serve()
}

func (p *Poller) serve() {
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
func (p *Poller) watch(fd int, ready func(), writable bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return ErrClosed
	}
	op := unix.EPOLL_CTL_MOD
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}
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

func (p *Poller) forget(fd int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed && p.ready[fd] != nil {
		_ = unix.EpollCtl(p.epoll, unix.EPOLL_CTL_DEL, fd, nil)
		delete(p.ready, fd)
	}
}

// Close ends all serving.
func (p *Poller) Close() {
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

// An epollChannel is a socket that a Poller watches, and that C may borrow.
type epollChannel struct {
	socket
	poller *Poller
}

// NewChannel takes over the socket of conn, which the caller still closes.
func (p *Poller) NewChannel(conn net.Conn) (Channel, error) {
	original, err := socketOf(conn)
	if err != nil {
		return nil, err
	}
	fd, err := unix.FcntlInt(uintptr(original), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("each peer takes a file descriptor: %w", err)
	}
	return epollChannel{socket(fd), p}, nil
}

func (c epollChannel) Watch(ready func(), writable bool) error {
	if ready == nil {
		c.poller.forget(int(c.socket))
		return nil
	}
	return c.poller.watch(int(c.socket), ready, writable)
}

func (c epollChannel) Close() {
	c.poller.forget(int(c.socket))
	unix.Close(int(c.socket))
}
