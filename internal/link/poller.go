package link

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// standBy is how often the poller's goroutine looks whether the caller of poll
// has gone off to compute.
const standBy = 20 * time.Millisecond

// A poller serves a node's channels: on the thread that calls poll, or else on
// a goroutine. The channels are kept from Go's own poller, which would wake a
// thread for every packet, on the one core that a pinned rank is spinning on.
type poller struct {
	epoll, stop int
	polled      atomic.Bool
	done        chan struct{}

	serving sync.Mutex
	events  [64]unix.EpollEvent

	mu     sync.Mutex
	links  map[int]*Link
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
	p := &poller{epoll: epoll, stop: stop, done: make(chan struct{}), links: map[int]*Link{}}
	go p.run()
	return p, nil
}

func (p *poller) run() {
	defer close(p.done)
	for {
		fds := []unix.PollFd{{Fd: int32(p.stop), Events: unix.POLLIN}, {Fd: int32(p.epoll), Events: unix.POLLIN}}
		if p.polled.Swap(false) {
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
	p.polled.Store(true)
	p.serve()
}

func (p *poller) serve() {
	p.serving.Lock()
	defer p.serving.Unlock()
	n, _ := unix.EpollWait(p.epoll, p.events[:], 0)
	for _, event := range p.events[:max(n, 0)] {
		p.mu.Lock()
		l := p.links[int(event.Fd)]
		p.mu.Unlock()
		if l != nil {
			l.serve()
		}
	}
}

// watch has l served while fd is readable, or, if asked, writable.
func (p *poller) watch(fd int, l *Link, writable bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return ErrClosed
	}
	op, event := unix.EPOLL_CTL_MOD, unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}
	if p.links[fd] == nil {
		op = unix.EPOLL_CTL_ADD
	}
	if writable {
		event.Events |= unix.EPOLLOUT
	}
	if err := unix.EpollCtl(p.epoll, op, fd, &event); err != nil {
		return fmt.Errorf("epoll_ctl: %w", err)
	}
	p.links[fd] = l
	return nil
}

func (p *poller) forget(fd int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed && p.links[fd] != nil {
		_ = unix.EpollCtl(p.epoll, unix.EPOLL_CTL_DEL, fd, nil)
		delete(p.links, fd)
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
