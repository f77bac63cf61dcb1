package xensock

import (
	"context"
	"net"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/stream"
)

func dialTCP(ctx context.Context, d *net.Dialer, network, address string) (rawConn, error) {
	conn, err := d.DialContext(ctx, network, address)
	if err != nil {
		return rawConn{}, err
	}
	return tcpRawConn(conn), nil
}

func tcpRawConn(conn net.Conn) rawConn {
	taken := false
	return rawConn{
		local: conn.LocalAddr(), remote: conn.RemoteAddr(),
		RawConn: stream.RawConn{Name: conn.RemoteAddr().String(), Conn: conn, Domain: grant.NoDomain,
			Channel: func(context.Context) (control.Channel, error) {
				c, err := control.NewNetpollChannel(conn)
				taken = err == nil
				return c, err
			}},
		close: func() {
			if !taken {
				conn.Close()
			}
		},
	}
}

type tcpListener struct{ net.Listener }

func listenTCP(ctx context.Context, lc net.ListenConfig, network, address string) (rawListener, error) {
	// Liveness reads the state of plain TCP.
	lc.SetMultipathTCP(false)
	listener, err := lc.Listen(ctx, network, address)
	return tcpListener{listener}, err
}

func (tcpListener) maxHandshakes() int { return 512 }

func (s tcpListener) accept() (rawConn, error) {
	conn, err := s.Accept()
	if err != nil {
		return rawConn{}, err
	}
	return tcpRawConn(conn), nil
}
