package xen

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/syncx"
)

// holder is the channel whose Wait holds on to its P, if any.
var holder atomic.Pointer[Channel]

// holdLimit only matters if the runtime's preemption, after 10 ms, does not work.
const holdLimit = 20 * time.Millisecond

// Wait sleeps until an event comes, or Interrupt. It may return for no reason.
// One goroutine at a time may Wait or Park.
//
// One short sleep at a time is kept from Go's scheduler, like a short
// computation: the threads that it would wake to take over the P double the time
// to an answer. For the same reason, reading and unmasking the port are left to
// the next wait. Every other sleep is a Park.
func (c *Channel) Wait() error {
	if err := c.unmask(); err != nil {
		return err
	}
	if runtime.GOMAXPROCS(0) > 1 && holder.CompareAndSwap(nil, c) {
		// Either this sees the flag, or Interrupt sees the holder.
		if !c.interrupted.Load() {
			var rung bool
			c.unread, rung = pollHolding(c.fd, parking.bell, holdLimit)
			if rung {
				var count [8]byte
				_, _ = readReady(parking.bell, count[:]) // only the holder reads it
			}
		}
		holder.Store(nil)
		if c.unread {
			return nil
		}
	}
	return c.Park()
}

// Park is a Wait that holds no thread at any time.
func (c *Channel) Park() error {
	if err := c.unmask(); err != nil {
		return err
	}
	// What an earlier wake-up stood for is still in the flag, or in the descriptor.
	select {
	case <-c.woken:
	default:
	}
	if c.interrupted.Swap(false) {
		return nil
	}
	if err := parking.arm(c); err != nil {
		return err
	}
	<-c.woken
	c.interrupted.Store(false)
	return c.read()
}

// Interrupt ends the current or next wait. It does no harm after Close.
func (c *Channel) Interrupt() {
	if c.interrupted.Swap(true) {
		return
	}
	syncx.Notify(c.woken)
	if holder.Load() == c {
		_, _ = unix.Write(parking.bell, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // failing that, holdLimit ends it
	}
}

func (c *Channel) read() error {
	c.unread = false
	n, err := readReady(c.fd, c.buf[:])
	c.masked = c.buf[:n]
	if errors.Is(err, unix.EAGAIN) {
		return nil
	}
	return err
}

// unmask lets the next event through.
func (c *Channel) unmask() error {
	if c.unread {
		if err := c.read(); err != nil {
			return err
		}
	}
	if len(c.masked) > 0 {
		if errno := unmask(c.fd, c.masked); errno != 0 {
			return errno
		}
		c.masked = nil
	}
	return nil
}

// A parkingLot wakes parked channels. They are in an epoll of its own, for one
// event at a time, and only that is in Go's poller, which would otherwise wake a
// thread for the holder's events too. It lasts as long as the process.
type parkingLot struct {
	epoll int
	bell  int // an eventfd that ends the holder's sleep

	mu       sync.Mutex
	channels map[int32]*Channel // by descriptor; nil until open
}

var parking parkingLot

func (p *parkingLot) open() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.channels != nil {
		return nil
	}
	if p.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return fmt.Errorf("epoll_create: %w", err)
	}
	err = unix.SetNonblock(p.epoll, true)
	file := os.NewFile(uintptr(p.epoll), "epoll")
	raw, rawErr := file.SyscallConn()
	// Only a file that is in Go's poller takes a deadline.
	if err = errors.Join(err, rawErr, file.SetReadDeadline(time.Time{})); err == nil {
		p.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot prepare to wait for events: %w", err), file.Close())
	}
	p.channels = make(map[int32]*Channel)
	go func() { _ = raw.Read(p.dispatch) }() // never returns
	return nil
}

func (p *parkingLot) dispatch(epoll uintptr) (done bool) {
	var room [64]unix.EpollEvent
	for {
		events := epollReady(epoll, room[:])
		p.mu.Lock()
		for _, event := range events {
			if c := p.channels[event.Fd]; c != nil {
				syncx.Notify(c.woken)
			}
		}
		p.mu.Unlock()
		if len(events) < len(room) {
			return false
		}
	}
}

// arm has c woken once, when it is readable.
func (p *parkingLot) arm(c *Channel) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	op, event := unix.EPOLL_CTL_MOD, unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(c.fd)}
	if p.channels[event.Fd] == nil {
		op = unix.EPOLL_CTL_ADD
	}
	if errno := epollControl(p.epoll, op, c.fd, event); errno != 0 {
		return errno
	}
	p.channels[event.Fd] = c
	return nil
}

func (p *parkingLot) forget(c *Channel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.channels[int32(c.fd)] != nil {
		// Closing would not do it while a forked child has the descriptor.
		_ = epollControl(p.epoll, unix.EPOLL_CTL_DEL, c.fd, unix.EpollEvent{})
		delete(p.channels, int32(c.fd))
	}
}
