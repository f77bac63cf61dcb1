package xensock

import (
	"context"
	"net"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
)

func dialTCP(ctx context.Context, d *net.Dialer, network, address string) (call, error) {
	conn, err := d.DialContext(ctx, network, address)
	if err != nil {
		return call{}, err
	}
	return tcpCall(conn), nil
}

func tcpCall(conn net.Conn) call {
	taken := false
	return call{
		local: conn.LocalAddr(), remote: conn.RemoteAddr(),
		meeting: link.Meeting{Name: conn.RemoteAddr().String(), Conn: conn, Domain: grant.NoDomain,
			Channel: func(context.Context) (link.Channel, error) {
				c, err := link.NewTCPChannel(conn)
				taken = err == nil
				return c, err
			}},
		hangUp: func() {
			if !taken {
				conn.Close()
			}
		},
	}
}

type tcpSwitchboard struct{ net.Listener }

func listenTCP(ctx context.Context, lc net.ListenConfig, network, address string) (switchboard, error) {
	// Liveness reads the state of plain TCP.
	lc.SetMultipathTCP(false)
	listener, err := lc.Listen(ctx, network, address)
	return tcpSwitchboard{listener}, err
}

func (tcpSwitchboard) capacity() int { return 512 }

func (s tcpSwitchboard) next() (call, error) {
	conn, err := s.Accept()
	if err != nil {
		return call{}, err
	}
	return tcpCall(conn), nil
}
