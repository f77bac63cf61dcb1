package xensock

import (
	"net"

	"github.com/xensock/xensock/internal/link"
)

// A call is a connection of either network, before its handshake.
type call struct {
	meeting       link.Meeting
	local, remote net.Addr
	// hangUp closes whatever a channel has not taken over.
	hangUp func()
}

// finish takes the outcome of the handshake.
func (c call) finish(stream *link.Stream, err error) (*Conn, error) {
	c.hangUp()
	if err != nil {
		return nil, err
	}
	return newConn(stream, c.local, c.remote), nil
}

// A switchboard is a listener of either network.
type switchboard interface {
	next() (call, error)
	// capacity is how many handshakes may run at once.
	capacity() int
	Addr() net.Addr
	Close() error
}
