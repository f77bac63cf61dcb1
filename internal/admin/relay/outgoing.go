package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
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

// A candidate is an address at which a relay may be. Its table's mutex guards it.
type candidate struct {
	heard time.Time
	// ticket outlasts its session, for connections that were redirected as that ended.
	ticket ticket
	// tried is set once the first call has had its outcome.
	tried bool
	// neighbour is set while there is a session, and ports are the ones redirected to it.
	neighbour bool
	ports     []uint16
}

// A candidateTable has the addresses that this relay calls. Each has a goroutine in
// keepSession, which alone changes the session's state, and which removes the entry.
type candidateTable struct {
	mu     sync.Mutex
	byAddr map[netip.Addr]*candidate
}

// hear records a sign of life from an address, and reports whether that has added it.
func (t *candidateTable) hear(a netip.Addr) (added bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.byAddr[a]; c != nil {
		c.heard = time.Now()
	} else if len(t.byAddr) < maxCandidates {
		t.byAddr[a] = &candidate{heard: time.Now()}
		return true
	}
	return false
}

// with calls f with the lock held, if the address is in the table.
func (t *candidateTable) with(a netip.Addr, f func(*candidate)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.byAddr[a]; c != nil {
		f(c)
	}
}

// setSession records the state of a session, and reports whether that has changed.
func (t *candidateTable) setSession(a netip.Addr, neighbour bool, ports []uint16) (changed bool) {
	t.with(a, func(c *candidate) {
		changed = c.neighbour != neighbour || !slices.Equal(c.ports, ports)
		c.neighbour, c.ports = neighbour, ports
		c.tried = true
	})
	return changed
}

func (t *candidateTable) allTried() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.byAddr {
		if !c.tried {
			return false
		}
	}
	return true
}

// removeIfSilent reports whether it has removed the address.
func (t *candidateTable) removeIfSilent(a netip.Addr) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	silent := time.Since(t.byAddr[a].heard) > forgetAfter
	if silent {
		delete(t.byAddr, a)
	}
	return silent
}

func (t *candidateTable) neighbours() (all []Neighbour) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for a, c := range t.byAddr {
		if c.neighbour {
			all = append(all, Neighbour{a, c.ports})
		}
	}
	slices.SortFunc(all, func(a, b Neighbour) int { return a.Addr.Compare(b.Addr) })
	return all
}

// addCandidate sees to it that an address is tried, and reports whether it is new.
func (r *relay) addCandidate(ctx context.Context, a netip.Addr) (added bool) {
	if a.Is6() && !r.hasIPv6 {
		return false
	}
	added = r.candidates.hear(a)
	if added {
		r.running.Go(func() { r.keepSession(ctx, a) })
	}
	return added
}

// keepSession calls a candidate again whenever its session ends, until its beacon falls
// silent.
func (r *relay) keepSession(ctx context.Context, a netip.Addr) {
	var said string
	for retry := firstRetry; ; retry = min(2*retry, lastRetry) {
		err := withoutAddresses(r.session(ctx, a))
		wasNeighbour := r.candidates.setSession(a, false, nil)
		if wasNeighbour {
			said = ""
			retry = firstRetry
		}
		if why := err.Error(); why != said && ctx.Err() == nil {
			said = why
			r.Log.Printf("connections to %v go directly: %s", a, why)
		}
		if !syncx.Sleep(ctx, retry) || r.candidates.removeIfSilent(a) {
			return
		}
	}
}

// withoutAddresses keeps the caller's port, which differs each time, out of an error.
func withoutAddresses(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

// session is the calling end of a session. It redirects the ports that the neighbour reports,
// and returns why that has ended.
func (r *relay) session(ctx context.Context, a netip.Addr) error {
	if isOwn(a) {
		return errors.New("the address is this guest's own, or there is no route to it")
	}
	conn, err := r.dial(ctx, netip.Addr{}, a, request{Purpose: forSession})
	if errors.Is(err, xensock.ErrNotShared) {
		return fmt.Errorf("the two relays share no memory: %w", withoutAddresses(err))
	} else if err != nil {
		return err
	}
	defer syncx.CloseOnDone(ctx, conn)()
	source := addrPortOf(conn.LocalAddr()).Addr()
	// ended says why the session is over, if it is. The other end hangs up when shared
	// memory is lost, so that cause is preferred to its effect.
	ended := func(err error) error {
		switch cause := onSharedMemory(conn); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			// The silence has made the connection give its pages back, and not the reverse.
		case cause != nil:
			return cause
		case isHangUp(err):
			return errors.New("its relay has stopped, is being drained, or has refused this one")
		}
		return err
	}
	var t ticket
	if err := errors.Join(conn.SetReadDeadline(time.Now().Add(peerTimeout)), receive(conn, &t)); err != nil {
		return ended(err)
	}

	var routed []uint16
	defer func() { _ = r.reroute(a, source, &routed, nil) }()
	for {
		_ = conn.SetReadDeadline(time.Now().Add(peerTimeout)) // if this fails, so does the read
		ports, err := receiveReport(conn)
		if err := ended(err); err != nil {
			return err
		}
		r.candidates.with(a, func(c *candidate) { c.ticket = t })
		if r.conns.established() >= r.MaxConnections {
			ports = nil
		}
		if err := r.reroute(a, source, &routed, ports); err != nil {
			return fmt.Errorf("cannot steer its ports: %w", err)
		}
		changed := r.candidates.setSession(a, true, routed)
		if changed {
			r.Log.Printf("%v is a neighbour, with the ports %v", a, routed)
		}
	}
}

func isHangUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

func onSharedMemory(conn *xensock.Conn) error {
	if s := conn.Status(); !s.Shared {
		return fmt.Errorf("the two relays share no memory: %s", s.Why)
	}
	return nil
}

// reroute replaces the sorted list of a neighbour's ports that are redirected.
func (r *relay) reroute(a, source netip.Addr, routed *[]uint16, ports []uint16) (err error) {
	// Redirecting the relays' own ports would make a loop.
	ports = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ports))), func(p uint16) bool { return isRelayPort(p, r.Port) })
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

// dial calls the relay at an address, from source if that is valid. Only a carrier may do
// without shared memory.
func (r *relay) dial(ctx context.Context, source, a netip.Addr, q request) (*xensock.Conn, error) {
	d := xensock.Dialer{Config: r.socketConfig, Net: net.Dialer{Timeout: 2 * peerTimeout}}
	if source.IsValid() {
		d.Net.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(source, 0))
		d.Net.Control = control(portAtConnect)
	}
	address := netip.AddrPortFrom(a, r.Port).String()
	d.RequireShared = true
	conn, err := d.DialContext(ctx, "tcp", address)
	if errors.Is(err, xensock.ErrNotShared) && q.Purpose == forCarrier {
		d.RequireShared = false
		conn, err = d.DialContext(ctx, "tcp", address)
	}
	if err != nil {
		return nil, err
	}
	q.Version = wireVersion
	_ = send(conn, q) // if this fails, so does the first read
	return conn.(*xensock.Conn), nil
}

// listenForRedirects listens for redirected connections, which inherit its options.
func listenForRedirects(address string) (net.Listener, error) {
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
	from, to, err := r.hooks.OriginalEnds(raw)
	if err != nil {
		return
	}
	q := request{Purpose: forCarrier, From: from.Port(), To: to.Port()}
	r.candidates.with(to.Addr(), func(c *candidate) { q.Ticket = c.ticket })
	carrier, err := r.dial(ctx, from.Addr(), to.Addr(), q)
	if err != nil {
		r.Log.Printf("reset a connection from %v to %v: %v", from, to, err)
		return
	}
	defer syncx.CloseOnDone(ctx, carrier)()
	r.conns.carry(local, carrier, Carried{Local: from, Peer: to, Via: addrPortOf(local.LocalAddr())})
}
