package xen

import (
	"errors"
	"os"
	"sync/atomic"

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
	return errors.Join(unix.Close(fd), parking.open())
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
	parking.forget(c)
	return unix.Close(c.fd)
}

// A Monitor is a Channel for rare events. Go's poller hears of every one, and
// Close ends a Wait.
type Monitor struct{ file *os.File }

// Monitor takes over c, which must not have waited, nor be used afterwards.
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
