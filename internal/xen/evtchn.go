package xen

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A Channel is one end of an event channel, on a descriptor of its own.
//
// The kernel masks a port when it delivers an event, and further events merge
// into one until the port is unmasked. So an end that never waits is interrupted
// once, however often it is signalled.
type Channel struct {
	Port Port

	fd     int
	unread bool               // Wait has reported an event that is still in the descriptor
	masked []byte             // the ports that the last read returned, in buf
	buf    [2 * portSize]byte // Port and a bell's
}

const portSize = 4

// CheckChannels returns the error that opening the evtchn device gives.
func CheckChannels() error {
	fd, err := evtchn.open(0)
	if err != nil {
		return err
	}
	return unix.Close(fd)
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
	fd, err := evtchn.open(0)
	if err != nil {
		return nil, err
	}
	port, err := ioctl(fd, req, arg)
	if err != nil {
		_ = unix.Close(fd) // nothing was bound
		return nil, err
	}
	return &Channel{Port: Port(port), fd: fd}, nil
}

// Signal sends an event to the other end.
func (c *Channel) Signal() { notify(c.fd, c.Port) }

// holding is set while some Wait of this process holds on to its P.
var holding atomic.Bool

// holdLimit only matters if the runtime's preemption, after 10 ms, does not work.
const holdLimit = 20 * time.Millisecond

// Wait blocks its thread until an event comes. It may return for no reason.
//
// A short sleep is kept from Go's scheduler, like a short computation: the
// threads that it would wake to take over the P double the time to an answer.
// For the same reason, reading and unmasking the port are left to the next Wait.
func (c *Channel) Wait() error {
	if c.unread {
		// More than the one event that was reported may have come since.
		if err := c.read(readReady); err != nil || len(c.masked) > portSize {
			return err
		}
	}
	if err := c.unmask(); err != nil {
		return err
	}
	if procs() > 1 && holding.CompareAndSwap(false, true) {
		c.unread = pollHolding(c.fd, holdLimit)
		if holding.Store(false); c.unread {
			return nil
		}
	}
	return c.read(unix.Read)
}

var procs = sync.OnceValue(func() int { return runtime.GOMAXPROCS(0) })

func (c *Channel) read(read func(int, []byte) (int, error)) error {
	c.unread = false
	n, err := read(c.fd, c.buf[:])
	c.masked = c.buf[:max(n, 0)]
	return err
}

// WaitAtMost is Wait with a limit. It reports
// whether an event came.
func (c *Channel) WaitAtMost(limit time.Duration) (bool, error) {
	if c.unread {
		return true, c.read(readReady)
	}
	if err := c.unmask(); err != nil {
		return false, err
	}
	fds := [1]unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLIN}}
	timeout := unix.NsecToTimespec(limit.Nanoseconds())
	if n, err := unix.Ppoll(fds[:], &timeout, nil); n <= 0 {
		return false, err
	}
	return true, c.read(readReady)
}

func (c *Channel) unmask() error {
	if len(c.masked) > 0 {
		if errno := unmask(c.fd, c.masked); errno != 0 {
			return errno
		}
		c.masked = nil
	}
	return nil
}

// AddBell connects two more ports of this domain, self, to each other. Ringing
// the one that it returns ends a Wait, which nothing else can do to a blocked
// read.
func (c *Channel) AddBell(self Domain) (Port, error) {
	domain := uint32(self)
	r, err := ioctl(c.fd, bindUnboundPort, &domain)
	if err != nil {
		return 0, err
	}
	bell := Port(r)
	if _, err := ioctl(c.fd, bindInterdomain, &bindArg{domain, bell}); err != nil {
		_, _ = ioctl(c.fd, unbindPort, &bell) // failing that, Close returns it
		return 0, err
	}
	return bell, nil
}

// Ring ends the current or next Wait.
func (c *Channel) Ring(bell Port) { notify(c.fd, bell) }

// Close returns the ports. No other call may be in progress.
func (c *Channel) Close() error { return unix.Close(c.fd) }

// A Monitor is a Channel that waits in Go's poller. That is slower, but holds
// no thread, and Close ends it.
type Monitor struct{ file *os.File }

// Monitor takes over c, which must not be used afterwards, even on failure.
func (c *Channel) Monitor() (*Monitor, error) {
	if err := unix.SetNonblock(c.fd, true); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return &Monitor{os.NewFile(uintptr(c.fd), evtchn.path)}, nil
}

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
