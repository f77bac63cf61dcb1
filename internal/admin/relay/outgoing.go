package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	maxCandidates = 4096
	// An address that is no neighbour's is tried again, ever less often, while its
	// beacon is heard. One that has fallen silent is forgotten.
	firstRetry, lastRetry = time.Second, 30 * time.Second
	forgetAfter           = 5 * beaconInterval
)

// A candidate is an address at which a relay may be. The relay's mutex guards it.
type candidate struct {
	heard time.Time
	// ticket outlasts its session, for connections that were redirected as it ended.
	ticket ticket
	// While there is a session, the candidate is a neighbour.
	neighbour bool
	ports     []uint16
}

// consider sees to it that an address is tried.
func (r *relay) consider(ctx context.Context, a netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.candidates[a]
	if c == nil {
		if len(r.candidates) == maxCandidates || a.Is6() && !r.hasIPv6 {
			return
		}
		c = new(candidate)
		r.candidates[a] = c
		r.running.Go(func() { r.court(ctx, a, c) })
	}
	c.heard = time.Now()
}

// court keeps a session with a candidate whenever it can.
func (r *relay) court(ctx context.Context, a netip.Addr, c *candidate) {
	var said string
	for retry := firstRetry; ; retry = min(2*retry, lastRetry) {
		err := r.session(ctx, a, c)
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err // without the port, which differs each time
		}
		r.mu.Lock()
		was := c.neighbour
		c.neighbour, c.ports = false, nil
		r.mu.Unlock()
		if was {
			said, retry = "", firstRetry
		}
		if why := err.Error(); why != said && ctx.Err() == nil {
			said = why
			r.Log.Printf("connections to %v go directly: %s", a, why)
		}
		if !syncx.Sleep(ctx, retry) || r.forget(a, c) {
			return
		}
	}
}

func (r *relay) forget(a netip.Addr, c *candidate) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	silent := time.Since(c.heard) > forgetAfter
	if silent {
		delete(r.candidates, a)
	}
	return silent
}

// session keeps the routes to a neighbour as it reports them, and says why that ended.
func (r *relay) session(ctx context.Context, a netip.Addr, c *candidate) error {
	if isOwn(a) {
		return errors.New("the address is this guest's own, or there is no route to it")
	}
	conn, err := r.dial(ctx, netip.Addr{}, a, request{Purpose: forSession})
	if err != nil {
		return err
	}
	defer closeWith(ctx, conn)()
	source := addrPortOf(conn.LocalAddr()).Addr()
	// ended prefers the cause to its effect, which is that the other end hangs up.
	ended := func(err error) error {
		if cause := onSharedMemory(conn); cause != nil {
			return cause
		} else if errors.Is(err, io.EOF) {
			return errors.New("its relay has stopped, is being drained, or has refused this one")
		}
		return err
	}
	var t ticket
	if err := errors.Join(conn.SetReadDeadline(time.Now().Add(patience)), receive(conn, &t)); err != nil {
		return ended(err)
	}

	var routed []uint16
	defer func() { _ = r.reroute(a, source, &routed, nil) }()
	for first := true; ; first = false {
		_ = conn.SetReadDeadline(time.Now().Add(patience)) // or the read fails too
		ports, err := receiveReport(conn)
		if err := ended(err); err != nil {
			return err
		}
		r.mu.Lock()
		c.ticket = t
		if len(r.carried) >= r.MaxConnections {
			ports = nil
		}
		r.mu.Unlock()
		if err := r.reroute(a, source, &routed, ports); err != nil {
			return fmt.Errorf("cannot steer its ports: %w", err)
		}
		r.mu.Lock()
		changed := first || !slices.Equal(c.ports, routed)
		c.neighbour, c.ports = true, routed
		r.mu.Unlock()
		if changed {
			r.Log.Printf("%v is a neighbour, with the ports %v", a, routed)
		}
	}
}

func onSharedMemory(conn *xensock.Conn) error {
	if s := conn.Status(); !s.Shared {
		return fmt.Errorf("the two relays share no memory: %s", s.Why)
	}
	return nil
}

// reroute replaces the sorted list of a neighbour's ports that are redirected.
func (r *relay) reroute(a, source netip.Addr, routed *[]uint16, ports []uint16) (err error) {
	// Redirecting the relays' own port would make a loop.
	ports = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ports))), func(p uint16) bool { return p == r.Port })
	for _, p := range *routed {
		if _, stays := slices.BinarySearch(ports, p); !stays {
			_ = r.hooks.Unroute(netip.AddrPortFrom(a, p)) // fails only where Route did
		}
	}
	for _, p := range ports {
		if _, was := slices.BinarySearch(*routed, p); !was && err == nil {
			err = r.hooks.Route(netip.AddrPortFrom(a, p), source)
		}
	}
	*routed = ports
	return err
}

// dial calls the relay at an address, from source if that is valid.
func (r *relay) dial(ctx context.Context, source, a netip.Addr, q request) (*xensock.Conn, error) {
	d := xensock.Dialer{Config: r.terms, Net: net.Dialer{Timeout: 2 * patience}}
	if source.IsValid() {
		d.Net.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(source, 0))
		d.Net.Control = control(portAtConnect)
	}
	conn, err := d.DialContext(ctx, "tcp", netip.AddrPortFrom(a, r.Port).String())
	if err != nil {
		return nil, err
	}
	q.Version = wireVersion
	_ = send(conn, q) // or the first read fails too
	return conn.(*xensock.Conn), nil
}

// openDoor listens for redirected connections, which inherit its options.
func openDoor(address string) (net.Listener, error) {
	lc := net.ListenConfig{Control: control(resetAtClose), KeepAlive: -1}
	lc.SetMultipathTCP(false)
	return lc.Listen(context.Background(), "tcp", address)
}

// carryOut takes a redirected connection to its neighbour.
func (r *relay) carryOut(ctx context.Context, conn net.Conn) {
	local := conn.(*net.TCPConn)
	raw, err := local.SyscallConn()
	if err != nil {
		return
	}
	from, to, err := r.hooks.Redirected(raw)
	if err != nil {
		return
	}
	q := request{Purpose: forCarrier, From: from.Port(), To: to.Port()}
	r.mu.Lock()
	if c := r.candidates[to.Addr()]; c != nil {
		q.Ticket = c.ticket
	}
	r.mu.Unlock()
	carrier, err := r.dial(ctx, from.Addr(), to.Addr(), q)
	if err != nil {
		r.Log.Printf("reset a connection from %v to %v: %v", from, to, err)
		return
	}
	defer closeWith(ctx, carrier)()
	r.carry(local, carrier, Carried{Local: from, Peer: to, Via: addrPortOf(local.LocalAddr())})
}
