package relay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/internal/base/syncx"
)

// statusSocket is abstract, so there is one in each network namespace, and it goes
// with its relay. Anyone may read it, as anyone may list the kernel's sockets.
const statusSocket = "@xensock-relay"

// Status is what a running relay says of itself.
type Status struct {
	Starting   bool        `json:"starting"` // is true until it is ready
	Port       uint16      `json:"port"`
	Expose     Ports       `json:"expose"`
	Neighbours []Neighbour `json:"neighbours"`
	Carried    []Carried   `json:"carried"`
}

// A Neighbour is an address, and the ports there to which connections are redirected.
type Neighbour struct {
	Addr  netip.Addr `json:"address"`
	Ports []uint16   `json:"ports"`
}

func listenForStatus() (net.Listener, error) {
	l, err := net.Listen("unix", statusSocket)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("another relay is running in this guest (ss -xlp src %s names it)", statusSocket)
	}
	return l, err
}

func (r *relay) serveStatus(_ context.Context, conn net.Conn) {
	// This is read first, so that a relay that is ready never lists too few neighbours.
	starting := !r.ready.Load()
	s := Status{Starting: starting, Port: r.Port, Expose: r.Expose, Neighbours: r.candidates.neighbours(), Carried: r.conns.list()}
	// The caller will notice a failure.
	_ = conn.SetDeadline(time.Now().Add(peerTimeout))
	_ = json.NewEncoder(conn).Encode(s)
}

// ErrAbsent means that no relay is running in this network namespace.
var ErrAbsent = errors.New("no relay is running in this guest")

// askStatus waits for the answer until ctx ends. A relay that is setting itself up answers
// once it serves.
func askStatus(ctx context.Context) (s Status, err error) {
	conn, err := net.Dial("unix", statusSocket)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return s, ErrAbsent
	} else if err != nil {
		return s, err
	}
	defer syncx.CloseOnDone(ctx, conn)()
	err = json.NewDecoder(conn).Decode(&s)
	switch {
	case err == nil:
		return s, nil
	case ctx.Err() != nil:
		return s, errors.New("the relay does not answer (is it stopped?)")
	}
	return s, fmt.Errorf("the relay does not answer: %w", err)
}

// Carried is a relayed connection.
type Carried struct {
	// Local and Peer are as the program in this guest sees them.
	Local netip.AddrPort `json:"local"`
	Peer  netip.AddrPort `json:"peer"`
	// Via is the relay's socket, which is the peer as the kernel sees it.
	Via netip.AddrPort `json:"via"`
	// Shared is false while the carrier has no shared pages.
	Shared bool `json:"shared"`
}

// A connTable lists the connections that are being relayed, in both directions.
type connTable struct {
	dialling atomic.Int32 // counts the calls that a local server has yet to accept

	mu       sync.Mutex
	carriers map[*xensock.Conn]Carried
}

// carry relays one connection until it ends, and lists it meanwhile.
func (t *connTable) carry(local *net.TCPConn, carrier *xensock.Conn, ends Carried) {
	t.mu.Lock()
	t.carriers[carrier] = ends
	t.mu.Unlock()
	join(local, carrier)
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.carriers, carrier)
}

func (t *connTable) established() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.carriers)
}

func (t *connTable) load() int { return t.established() + int(t.dialling.Load()) }

func (t *connTable) list() (all []Carried) {
	t.mu.Lock()
	carriers := maps.Clone(t.carriers)
	t.mu.Unlock()
	for carrier, c := range carriers {
		c.Shared = carrier.Status().Shared
		all = append(all, c)
	}
	return all
}
