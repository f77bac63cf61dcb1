package xensock

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/stream"
	"github.com/xensock/xensock/internal/vmnet"
)

const vmNetwork = "vm"

// An Addr is an address on the "vm" network. The end that dialled has port 0.
type Addr struct {
	Domain grant.DomainID
	Port   uint16
}

// Network returns "vm".
func (*Addr) Network() string { return vmNetwork }

// String returns what Dial takes, such as "7:5000".
func (a *Addr) String() string { return fmt.Sprintf("%d:%d", a.Domain, a.Port) }

// parseAddr takes a missing domain ID for this guest's.
func parseAddr(address string, self grant.DomainID) (*Addr, error) {
	host, port, err := net.SplitHostPort(address)
	p, portErr := strconv.ParseUint(port, 10, 16)
	d, domainErr := uint64(self), error(nil)
	if host != "" {
		d, domainErr = strconv.ParseUint(host, 10, 16)
	}
	if err != nil || portErr != nil || domainErr != nil {
		return nil, &net.AddrError{Addr: address, Err: `want a domain ID and a port, each from 0 to 65535, as in "7:5000", or ":5000" for this guest`}
	}
	return &Addr{grant.DomainID(d), uint16(p)}, nil
}

func dialVM(ctx context.Context, e *endpoint, address string, timeout time.Duration) (rawConn, error) {
	addr, err := parseAddr(address, e.Self.Domain)
	if err != nil {
		return rawConn{}, err
	} else if err := e.Admit(addr.Domain); err != nil {
		return rawConn{}, opError("dial", vmNetwork, addr, fmt.Errorf("%w by this end: %w", ErrRefused, err))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, explained{
		fmt.Sprintf("no answer within %v: the listener is stopped or overloaded (see HandshakeTimeout)", timeout), []error{os.ErrDeadlineExceeded}})
	defer cancel()
	c, err := vmnet.Dial(ctx, e.domainSource, addr.Domain, addr.Port)
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return rawConn{}, opError("dial", vmNetwork, addr, err)
	}
	return vmRawConn(c, &Addr{Domain: e.Self.Domain}, addr), nil
}

func vmRawConn(c *vmnet.Call, local, remote *Addr) rawConn {
	return rawConn{
		local: local, remote: remote, close: func() { c.Close() },
		RawConn: stream.RawConn{Name: fmt.Sprint("domain ", remote.Domain), Conn: c, Domain: c.Peer(),
			Channel: func(ctx context.Context) (control.Channel, error) {
				channel, err := c.Connect(ctx)
				if err != nil {
					return nil, err
				}
				return channel, nil
			}},
	}
}

type vmListener struct {
	*vmnet.Listener
	addr *Addr
}

func listenVM(e *endpoint, address string) (rawListener, error) {
	addr, err := parseAddr(address, e.Self.Domain)
	if err != nil {
		return nil, err
	} else if addr.Domain != e.Self.Domain {
		return nil, &net.AddrError{Addr: address, Err: fmt.Sprintf(`this guest is domain %d: listen on ":%d"`, e.Self.Domain, addr.Port)}
	}
	listener, err := vmnet.Listen(e.domainSource, addr.Port)
	if err != nil {
		return nil, opError("listen", vmNetwork, addr, err)
	}
	addr.Port = listener.Port()
	return vmListener{listener, addr}, nil
}

func (s vmListener) Addr() net.Addr { return s.addr }

// maxHandshakes leaves a slot free, so that the next caller can be seen to wait.
func (vmListener) maxHandshakes() int { return vmnet.Backlog - 1 }

func (s vmListener) accept() (rawConn, error) {
	c, err := s.Accept()
	if err != nil {
		return rawConn{}, err
	}
	return vmRawConn(c, s.addr, &Addr{Domain: c.Peer()}), nil
}
