package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/internal/admin/sockdiag"
	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	// heartbeat is the longest time between two reports.
	heartbeat = time.Second
	// connectionSlack is how many connections are taken beyond the limit, since a neighbour
	// learns late that this relay is full.
	connectionSlack = 1024
)

// addresses are the two ends of a connection from another relay.
type addresses struct{ own, caller netip.Addr }

// A listenerCache keeps the kernel's list of listening sockets for a moment, so that
// all sessions and carriers can share one query.
type listenerCache struct {
	mu   sync.Mutex
	list []sockdiag.Socket
	asOf time.Time
}

func (c *listenerCache) get() ([]sockdiag.Socket, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.asOf) >= pollInterval/2 {
		list, err := sockdiag.Listeners()
		if err != nil {
			return nil, err
		}
		c.list, c.asOf = list, time.Now()
	}
	return c.list, nil
}

// openPorts returns those of the exposed ports that listen at an address.
func (r *relay) openPorts(own netip.Addr) (ports []uint16, err error) {
	if len(r.Expose) == 0 {
		return nil, nil
	}
	listeners, err := r.listeners.get()
	for _, s := range listeners {
		if p := s.Local.Port(); r.Expose.Has(p) && s.Takes(netip.AddrPortFrom(own, p)) {
			ports = append(ports, p)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports), err
}

// serveRelay deals with a call from another relay, or from anyone who poses as one.
func (r *relay) serveRelay(ctx context.Context, c net.Conn) {
	conn := c.(*xensock.Conn)
	ends := addresses{addrPortOf(conn.LocalAddr()).Addr(), addrPortOf(conn.RemoteAddr()).Addr()}
	_ = conn.SetReadDeadline(time.Now().Add(peerTimeout)) // if this fails, so does the read
	q, err := receiveRequest(conn)
	_ = conn.SetReadDeadline(time.Time{})
	switch {
	case isHangUp(err):
		return // a caller that has found no shared memory reports that itself
	case err != nil:
	case q.Purpose == forCarrier:
		err = r.carryIn(ctx, conn, ends, q)
	case !routable(ends.own) || !routable(ends.caller) || isOwn(ends.caller):
		err = errors.New("it is not another guest")
	case !isOnRouteTo(ends.own, ends.caller):
		err = fmt.Errorf("%v is not on the interface that leads to it", ends.own)
	default:
		r.serveSession(ctx, conn, ends)
	}
	if err != nil && ctx.Err() == nil {
		r.Log.Printf("refused %v: %v", ends.caller, err)
	}
}

// serveSession is the answering end of a session. It reports the open ports for as long as the
// caller shares memory. A caller that shares none learns that from its own end of the
// connection.
func (r *relay) serveSession(ctx context.Context, conn *xensock.Conn, ends addresses) {
	if !awaitSharedMemory(ctx, conn) {
		return
	}
	var t ticket
	rand.Read(t[:])
	r.tickets.Store(t, ends)
	// The ticket outlasts the session, for connections that were redirected just before its end.
	defer func() { time.AfterFunc(peerTimeout, func() { r.tickets.Delete(t) }) }()

	var said []uint16
	var saidAt time.Time
	for err := send(conn, t); err == nil && onSharedMemory(conn) == nil; {
		ports, listErr := r.openPorts(ends.own)
		if listErr != nil || r.conns.load() >= r.MaxConnections {
			ports = nil
		}
		if !slices.Equal(ports, said) || time.Since(saidAt) >= heartbeat {
			said, saidAt = ports, time.Now()
			err = errors.Join(conn.SetWriteDeadline(saidAt.Add(peerTimeout)), sendReport(conn, ports))
		}
		if !syncx.Sleep(ctx, pollInterval) {
			return
		}
	}
}

// awaitSharedMemory allows for a request that has overtaken the caller's last word on the
// shared pages, which travels on another connection.
func awaitSharedMemory(ctx context.Context, conn *xensock.Conn) bool {
	for pause := time.Millisecond; onSharedMemory(conn) != nil; pause *= 2 {
		if pause > heartbeat || !syncx.Sleep(ctx, pause) {
			return false
		}
	}
	return true
}

// admit decides whether a carrier may reach its port.
func (r *relay) admit(ends addresses, q request) error {
	if issued, known := r.tickets.Load(q.Ticket); !known || issued != ends {
		return errors.New("it has not shown that it is in this guest's group")
	} else if !r.Expose.Has(q.To) {
		return fmt.Errorf("port %d is not exposed (add it to --expose)", q.To)
	} else if r.conns.load()-r.MaxConnections >= connectionSlack {
		return errors.New("there are too many connections (raise --max-connections)")
	}
	ports, err := r.openPorts(ends.own)
	if err == nil && !slices.Contains(ports, q.To) {
		err = fmt.Errorf("nothing listens at %v", netip.AddrPortFrom(ends.own, q.To))
	}
	return err
}

// carryIn takes a neighbour's connection to the local server.
func (r *relay) carryIn(ctx context.Context, carrier *xensock.Conn, ends addresses, q request) error {
	if err := r.admit(ends, q); err != nil {
		return err
	}
	from, to := netip.AddrPortFrom(ends.caller, q.From), netip.AddrPortFrom(ends.own, q.To)
	dummy := dummy6
	if ends.own.Is4() {
		dummy = dummy4
	}
	d := net.Dialer{KeepAlive: -1, LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(dummy, 0)),
		Control: control(portAtConnect, resetAtClose, bindFreely, func(fd int) error { return r.hooks.SetPeer(uintptr(fd), from) })}
	r.conns.dialling.Add(+1)
	local, err := d.DialContext(ctx, "tcp", to.String())
	r.conns.dialling.Add(-1)
	if err != nil {
		return err
	}
	defer syncx.CloseOnDone(ctx, local)()
	r.conns.carry(local.(*net.TCPConn), carrier, Carried{Local: to, Peer: from, Via: addrPortOf(local.LocalAddr())})
	return nil
}
