package link

import (
	"fmt"
	"net"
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
	epoll, stop int
	shared      *Sockets
	done        chan struct{}

	serving sync.Mutex
	events  [64]unix.EpollEvent

	mu     sync.Mutex
	ready  map[int]func()
	closed bool
}

func newPoller() (*poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("epoll_create: %w", err)
	}
	stop, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		unix.Close(epoll)
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	p := &poller{epoll: epoll, stop: stop, shared: &Sockets{Epoll: uint32(epoll)}, done: make(chan struct{}), ready: map[int]func(){}}
	go p.run()
	return p, nil
}

func (p *poller) run() {
	defer close(p.done)
	for {
		fds := []unix.PollFd{{Fd: int32(p.stop), Events: unix.POLLIN}, {Fd: int32(p.epoll), Events: unix.POLLIN}}
		if p.shared.Polled.Swap(0) == 1 {
			_, _ = unix.Poll(fds[:1], int(standBy.Milliseconds()))
		} else if _, err := unix.Poll(fds, -1); err == nil {
			p.serve()
		}
		if fds[0].Revents != 0 {
			return
		}
	}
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
	p.mu.Lock()
	again := p.closed
	p.closed = true
	p.mu.Unlock()
	if again {
		return
	}
	_, _ = unix.Write(p.stop, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	<-p.done
	p.serving.Lock()
	defer p.serving.Unlock()
	unix.Close(p.epoll)
	unix.Close(p.stop)
	p.epoll = -1
}

// A polledChannel is a socket that a poller watches.
type polledChannel struct {
	socket
	poller *poller
}

// newPolledChannel takes over the socket of conn, which the caller still closes.
func newPolledChannel(conn net.Conn, p *poller) (Channel, error) {
	original, _, err := socketOf(conn)
	if err != nil {
		return nil, err
	}
	fd, err := unix.FcntlInt(uintptr(original), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("%w (raise \"ulimit -n\": each peer takes a descriptor)", err)
	}
	return polledChannel{socket(fd), p}, nil
}

func (c polledChannel) Watch(ready func(), writable bool) error {
	if ready == nil {
		c.poller.forget(int(c.socket))
		return nil
	}
	return c.poller.watch(int(c.socket), ready, writable)
}

func (c polledChannel) Close() {
	c.poller.forget(int(c.socket))
	unix.Close(int(c.socket))
}
