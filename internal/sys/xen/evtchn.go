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

// A Channel is one end of an event channel, on a descriptor of its own.
//
// The kernel masks a port when it delivers an event, and further events merge
// into one until the port is unmasked. So an end that never waits is interrupted
// once, however often it is signalled.
type Channel struct {
	Port Port

	fd     int
	unread bool   // a wait has reported an event that is still in the descriptor
	masked []byte // the port, in buf, if it has been read and not unmasked
	buf    [portSize]byte

	interrupted atomic.Bool
	woken       chan struct{} // ends a Park
}

const portSize = 4

// PrepareChannels returns the error that opening the evtchn device gives, and
// sets up what all channels of this process wait with. Call it before any wait.
func PrepareChannels() error {
	fd, err := evtchn.open(0)
	if err != nil {
		return err
	}
	return errors.Join(unix.Close(fd), waker.open())
}

// Listen returns a channel that remote may connect to. Signals are dropped until
// it has.
func Listen(remote Domain) (*Channel, error) {
	domain := uint32(remote)
	return openChannel(bindUnboundPort, &domain)
}

// Connect binds a port on which remote listens. The new end starts with one
// event, which stands for any that were dropped.
func Connect(remote Domain, port Port) (*Channel, error) {
	return openChannel(bindInterdomain, &bindArg{uint32(remote), port})
}

func openChannel[T uint32 | bindArg](req request, arg *T) (*Channel, error) {
	fd, err := evtchn.open(unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	port, err := ioctl(fd, req, arg)
	if err != nil {
		_ = unix.Close(fd) // nothing was bound
		return nil, err
	}
	return &Channel{Port: Port(port), fd: fd, woken: make(chan struct{}, 1)}, nil
}

// Signal sends an event to the other end.
func (c *Channel) Signal() { notify(c.fd, c.Port) }

// Close returns the port. No other call may be in progress.
func (c *Channel) Close() error {
	waker.forget(c)
	return unix.Close(c.fd)
}

// A Monitor is a Channel for rare events. Go's poller hears of every one, and
// Close ends a Wait.
type Monitor struct{ file *os.File }

// Monitor takes over c, which must not have waited. Call none of its methods afterwards.
func (c *Channel) Monitor() *Monitor { return &Monitor{os.NewFile(uintptr(c.fd), evtchn.path)} }

// Wait returns nil when an event has come.
func (m *Monitor) Wait() error {
	var port [4]byte
	if _, err := m.file.Read(port[:]); err != nil {
		return err
	}
	_, err := m.file.Write(port[:])
	return err
}

// Close returns the port.
func (m *Monitor) Close() error { return m.file.Close() }

// rawWaiter is the channel whose Wait sleeps without telling Go's scheduler, if any.
var rawWaiter atomic.Pointer[Channel]

// rawWaitLimit only matters if the runtime's preemption, after 10 ms, does not work.
const rawWaitLimit = 20 * time.Millisecond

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
	if runtime.GOMAXPROCS(0) > 1 && rawWaiter.CompareAndSwap(nil, c) {
		// Either this sees the flag, or Interrupt sees the raw waiter.
		if !c.interrupted.Load() {
			var interrupted bool
			c.unread, interrupted = pollRaw(c.fd, waker.wakeFD, rawWaitLimit)
			if interrupted {
				var count [8]byte
				_, _ = readReady(waker.wakeFD, count[:]) // only the raw waiter reads it
			}
		}
		rawWaiter.Store(nil)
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
	wasInterrupted := c.interrupted.Swap(false)
	if wasInterrupted {
		return nil
	}
	if err := waker.arm(c); err != nil {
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
	if rawWaiter.Load() == c {
		_, _ = unix.Write(waker.wakeFD, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // failing that, rawWaitLimit ends it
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

// An epollWaker wakes parked channels. They are in an epoll of its own, for one
// event at a time, and only that is in Go's poller, which would otherwise wake a
// thread for the raw waiter's events too. It lasts as long as the process.
type epollWaker struct {
	epoll  int
	wakeFD int // an eventfd that ends the raw waiter's sleep

	mu       sync.Mutex         // guards channels
	channels map[int32]*Channel // by descriptor; nil until open
}

var waker epollWaker

func (p *epollWaker) open() (err error) {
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
	raw, _ := file.SyscallConn() // fails only for a nil file
	// Only a file that is in Go's poller takes a deadline.
	err = errors.Join(err, file.SetReadDeadline(time.Time{}))
	if err == nil {
		p.wakeFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot prepare to wait for events: %w", err), file.Close())
	}
	p.channels = make(map[int32]*Channel)
	go func() { _ = raw.Read(p.dispatch) }() // never returns
	return nil
}

func (p *epollWaker) dispatch(epoll uintptr) (done bool) {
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
func (p *epollWaker) arm(c *Channel) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(c.fd)}
	op := unix.EPOLL_CTL_MOD
	if p.channels[event.Fd] == nil {
		op = unix.EPOLL_CTL_ADD
	}
	if errno := epollControl(p.epoll, op, c.fd, event); errno != 0 {
		return errno
	}
	p.channels[event.Fd] = c
	return nil
}

func (p *epollWaker) forget(c *Channel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.channels[int32(c.fd)] != nil {
		// Closing would not do it while a forked child has the descriptor.
		_ = epollControl(p.epoll, unix.EPOLL_CTL_DEL, c.fd, unix.EpollEvent{})
		delete(p.channels, int32(c.fd))
	}
}
