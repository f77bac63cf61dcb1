package relay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/base/advice"
)

// statusSocket is abstract, so there is one in each network namespace, and it goes
// with its relay. Anyone may read it, as anyone may list the kernel's sockets.
const statusSocket = "@xensock-relay"

// Status is what a running relay says of itself.
type Status struct {
	Port       uint16      `json:"port"`
	Expose     []uint16    `json:"expose"`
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

func (r *relay) tellStatus(_ context.Context, conn net.Conn) {
	s := Status{Port: r.Port, Expose: r.Expose}
	r.mu.Lock()
	for a, c := range r.candidates {
		if c.neighbour {
			s.Neighbours = append(s.Neighbours, Neighbour{a, c.ports})
		}
	}
	all := slices.Collect(maps.Keys(r.carried))
	r.mu.Unlock()
	for _, c := range all {
		s.Carried = append(s.Carried, Carried{c.Local, c.Peer, c.Via, c.carrier.Status().Shared})
	}
	slices.SortFunc(s.Neighbours, func(a, b Neighbour) int { return a.Addr.Compare(b.Addr) })
	_, _ = conn.SetDeadline(time.Now().Add(patience)), json.NewEncoder(conn).Encode(s) // the caller will notice
}

// ErrAbsent means that no relay is running in this network namespace.
var ErrAbsent = errors.New("no relay is running in this guest")

func dialStatus() (net.Conn, error) {
	conn, err := net.Dial("unix", statusSocket)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrAbsent
	}
	return conn, err
}

// Running reports whether this guest has a relay, without waiting for it.
func Running() bool {
	conn, err := dialStatus()
	if err == nil {
		conn.Close()
	}
	return !errors.Is(err, ErrAbsent)
}

// AskStatus asks this guest's relay.
func AskStatus() (s Status, err error) {
	conn, err := dialStatus()
	if err != nil {
		return s, err
	}
	defer conn.Close()
	if err := errors.Join(conn.SetDeadline(time.Now().Add(patience)), json.NewDecoder(conn).Decode(&s)); err != nil {
		return s, advice.For(fmt.Errorf("the relay does not answer: %w", err), "is it stopped?", os.ErrDeadlineExceeded)
	}
	return s, nil
}
