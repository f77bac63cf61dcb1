package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/internal/admin/sockdiag"
	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	// heartbeat is the longest time between two reports.
	heartbeat = time.Second
	// overdraft is for connections that come before a neighbour knows that this relay is full.
	overdraft = 1024
)

// addresses are the two ends of a connection from another relay.
type addresses struct{ own, caller netip.Addr }

// listeners is the kernel's list, which all sessions share.
type listeners struct {
	list []sockdiag.Socket
	asOf time.Time
}

// openPorts returns those of the exposed ports that listen at an address.
func (r *relay) openPorts(own netip.Addr) (ports []uint16, err error) {
	if len(r.Expose) == 0 {
		return nil, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.listeners.asOf) >= tick/2 {
		list, err := sockdiag.Listeners()
		if err != nil {
			return nil, err
		}
		r.listeners = listeners{list, time.Now()}
	}
	for _, s := range r.listeners.list {
		if p := s.Local.Port(); slices.Contains(r.Expose, p) && s.Takes(netip.AddrPortFrom(own, p)) {
			ports = append(ports, p)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports), nil
}

// answer deals with a call from another relay, or from anyone who poses as one.
func (r *relay) answer(ctx context.Context, c net.Conn) {
	conn := c.(*xensock.Conn)
	ends := addresses{addrPortOf(conn.LocalAddr()).Addr(), addrPortOf(conn.RemoteAddr()).Addr()}
	_ = conn.SetReadDeadline(time.Now().Add(patience)) // or the read fails too
	q, err := receiveRequest(conn)
	_ = conn.SetReadDeadline(time.Time{})
	switch {
	case err != nil:
	case q.Purpose == forCarrier:
		err = r.carryIn(ctx, conn, ends, q)
	case !routable(ends.own) || !routable(ends.caller) || isOwn(ends.caller):
		err = errors.New("it is not another guest")
	case !faces(ends.own, ends.caller):
		err = fmt.Errorf("%v is not on the interface that leads to it", ends.own)
	default:
		r.report(ctx, conn, ends)
	}
	if err != nil && ctx.Err() == nil {
		r.Log.Printf("refused %v: %v", ends.caller, err)
	}
}

// report is this end of a session. It lasts while the caller shares memory. A
// caller that does not is told so by its own end of the connection.
func (r *relay) report(ctx context.Context, conn *xensock.Conn, ends addresses) {
	if onSharedMemory(conn) != nil {
		return
	}
	var t ticket
	rand.Read(t[:])
	r.mu.Lock()
	r.tickets[t] = ends
	r.mu.Unlock()
	// Connections that were redirected just before the end are still on their way.
	defer func() {
		time.AfterFunc(patience, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			delete(r.tickets, t)
		})
	}()

	var said []uint16
	var saidAt time.Time
	for err := send(conn, t); err == nil && onSharedMemory(conn) == nil; {
		ports, listErr := r.openPorts(ends.own)
		if listErr != nil || r.load() >= r.MaxConnections {
			ports = nil
		}
		if !slices.Equal(ports, said) || time.Since(saidAt) >= heartbeat {
			said, saidAt = ports, time.Now()
			err = errors.Join(conn.SetWriteDeadline(saidAt.Add(patience)), sendReport(conn, ports))
		}
		if !syncx.Sleep(ctx, tick) {
			return
		}
	}
}

// admit decides whether a carrier may reach its port.
func (r *relay) admit(ends addresses, q request) error {
	r.mu.Lock()
	issued, known := r.tickets[q.Ticket]
	r.mu.Unlock()
	if !known || issued != ends {
		return errors.New("it has not shown that it is in this guest's group")
	} else if !slices.Contains(r.Expose, q.To) {
		return fmt.Errorf("port %d is not exposed (add it to --expose)", q.To)
	} else if r.load()-r.MaxConnections >= overdraft {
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
	standIn := standInFor(ends.own)
	d := net.Dialer{KeepAlive: -1, LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(standIn, 0)),
		Control: control(portAtConnect, resetAtClose, bindFreely, func(fd int) error { return r.hooks.Introduce(uintptr(fd), from) })}
	r.countDialling(+1)
	local, err := d.DialContext(ctx, "tcp", to.String())
	r.countDialling(-1)
	if err != nil {
		return err
	}
	defer closeWith(ctx, local)()
	r.carry(local.(*net.TCPConn), carrier, Carried{Local: to, Peer: from, Via: addrPortOf(local.LocalAddr())})
	return nil
}
