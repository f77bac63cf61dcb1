package control

import (
	"context"
	"fmt"
	"net"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link/fastpath"
)

// A Poller serves the sockets of a node: on the thread that calls Poll, or else on a
// goroutine. While Poll is being called, it keeps them from Go's own poller, which would wake
// a thread for every packet, on the one core on which a pinned rank is spinning.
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

// NewPoller starts the goroutine.
func NewPoller() (*Poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("epoll_create: %w", err)
	}
	p := &Poller{epoll: epoll, Sockets: &fastpath.Sockets{Epoll: uint32(epoll)}, ready: map[int]func(){}}
	relay, err := newRelay(epoll)
	if err != nil {
		unix.Close(epoll)
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var waiting sync.WaitGroup
	waiting.Go(func() { p.run(ctx, relay) })
	p.stopWaiting = func() {
		cancel()
		relay.close()
		waiting.Wait()
	}
	return p, nil
}

// run serves the sockets, but stands by while somebody else polls them.
func (p *Poller) run(ctx context.Context, relay *relay) {
	for ctx.Err() == nil {
		relay.await(func() bool { return p.serveUnlessPolled(ctx) })
		relay.pass(0)
		for p.Sockets.ShouldStandBy() && ctx.Err() == nil {
			syncx.Sleep(ctx, fastpath.StandBy)
		}
		relay.pass(unix.EPOLLIN)
	}
}

// serveUnlessPolled serves until no socket is ready, because Go's poller tells only of changes.
// It reports whether the goroutine should stand by instead.
func (p *Poller) serveUnlessPolled(ctx context.Context) bool {
	for p.serve() > 0 {
		if p.Sockets.Polled.Load() == 1 || ctx.Err() != nil {
			return true
		}
	}
	return p.Sockets.Polled.Load() == 1
}

// Poll serves the sockets that are ready. While it is called often, no other thread
// wakes up to do so.
func (p *Poller) Poll() {
	p.Sockets.Polled.Store(1)
	p.serve()
}

// serve returns the number of sockets that were ready.
func (p *Poller) serve() int {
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
	return n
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
