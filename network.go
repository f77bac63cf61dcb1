package xensock

import (
	"net"

	"github.com/xensock/xensock/internal/stream"
)

// A rawConn is a connection of either network, before its handshake.
type rawConn struct {
	stream.RawConn
	local, remote net.Addr
	// close closes whatever a stream has not taken over.
	close func()
}

// finish makes a Conn of the outcome of the handshake.
func (c rawConn) finish(s *stream.Stream, err error) (*Conn, error) {
	c.close()
	if err != nil {
		return nil, err
	}
	return newConn(s, c.local, c.remote), nil
}

// A rawListener is a listener of either network.
type rawListener interface {
	accept() (rawConn, error)
	// maxHandshakes is how many handshakes may run at once.
	maxHandshakes() int
	Addr() net.Addr
	Close() error
}
