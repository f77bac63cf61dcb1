package link

import (
	"fmt"
	"net"

	"golang.org/x/sys/unix"
)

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
		return nil, fmt.Errorf("each peer takes a file descriptor: %w", err)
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
