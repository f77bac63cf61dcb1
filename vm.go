package xensock

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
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

func dialVM(ctx context.Context, t *terms, address string, timeout time.Duration) (call, error) {
	addr, err := parseAddr(address, t.Self.Domain)
	if err != nil {
		return call{}, err
	} else if err := t.Admit(addr.Domain); err != nil {
		return call{}, opError("dial", vmNetwork, addr, fmt.Errorf("%w by this end: %w", ErrRefused, err))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, explained{
		fmt.Sprintf("no answer within %v: the listener is stopped or overloaded (see HandshakeTimeout)", timeout), []error{os.ErrDeadlineExceeded}})
	defer cancel()
	c, err := vmnet.Dial(ctx, t.numbering, addr.Domain, addr.Port)
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return call{}, opError("dial", vmNetwork, addr, err)
	}
	return vmCall(c, &Addr{Domain: t.Self.Domain}, addr), nil
}

func vmCall(c *vmnet.Call, local, remote *Addr) call {
	return call{
		local: local, remote: remote, hangUp: func() { c.Close() },
		meeting: link.Meeting{Name: fmt.Sprint("domain ", remote.Domain), Conn: c, Domain: c.Peer(),
			Channel: func(ctx context.Context) (link.Channel, error) {
				channel, err := c.Connect(ctx)
				if err != nil {
					return nil, err
				}
				return channel, nil
			}},
	}
}

type vmSwitchboard struct {
	*vmnet.Listener
	addr *Addr
}

func listenVM(t *terms, address string) (switchboard, error) {
	addr, err := parseAddr(address, t.Self.Domain)
	if err != nil {
		return nil, err
	} else if addr.Domain != t.Self.Domain {
		return nil, &net.AddrError{Addr: address, Err: fmt.Sprintf(`this guest is domain %d: listen on ":%d"`, t.Self.Domain, addr.Port)}
	}
	listener, err := vmnet.Listen(t.numbering, addr.Port)
	if err != nil {
		return nil, opError("listen", vmNetwork, addr, err)
	}
	addr.Port = listener.Port()
	return vmSwitchboard{listener, addr}, nil
}

func (s vmSwitchboard) Addr() net.Addr { return s.addr }

// capacity leaves a slot free, so that the next caller can be seen to wait.
func (vmSwitchboard) capacity() int { return vmnet.Backlog - 1 }

func (s vmSwitchboard) next() (call, error) {
	c, err := s.Accept()
	if err != nil {
		return call{}, err
	}
	return vmCall(c, s.addr, &Addr{Domain: c.Peer()}), nil
}
