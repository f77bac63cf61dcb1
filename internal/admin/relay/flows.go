package relay

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/xensock/xensock/internal/admin/sockdiag"
)

// A Path says how a flow travels, and whether it could do better.
type Path string

const (
	Direct     Path = "direct"
	Movable    Path = "movable"     // the peer is a neighbour, and the server's port is exposed
	NotExposed Path = "neighbour"   // the peer is a neighbour, but the port is not
	Relayed    Path = "relayed"     // through shared memory
	RelayedTCP Path = "relayed-tcp" // through the relays, but over the network for now
)

// A Flow is a TCP connection as its program sees it.
type Flow struct {
	Local netip.AddrPort `json:"local"`
	Peer  netip.AddrPort `json:"peer"`
	Path  Path           `json:"path"`
	// The rates are in bytes a second.
	Sending   int64 `json:"sent_per_second"`
	Receiving int64 `json:"received_per_second"`
}

// A FlowReport is the output of xsctl flows.
type FlowReport struct {
	Relay      bool        `json:"relay"` // is whether one is running in this guest
	Neighbours []Neighbour `json:"neighbours"`
	Flows      []Flow      `json:"flows"`
}

// MeasureFlows watches this guest's TCP connections for an interval.
func MeasureFlows(interval time.Duration) (FlowReport, error) {
	before, err := sockdiag.Connections()
	if err != nil {
		return FlowReport{}, err
	}
	start := time.Now()
	time.Sleep(interval)
	after, err := sockdiag.Connections()
	if err != nil {
		return FlowReport{}, err
	}
	between := time.Since(start)
	ctx, cancel := context.WithTimeout(context.Background(), peerTimeout)
	defer cancel()
	status, err := askStatus(ctx)
	if err != nil && !errors.Is(err, ErrAbsent) {
		return FlowReport{}, err
	}
	return FlowReport{err == nil, append([]Neighbour{}, status.Neighbours...), status.Flows(before, after, between)}, nil
}

// Flows compares two lists of connections, and returns those of the later one,
// the busiest first. The relay's own sockets are left out.
func (s Status) Flows(before, after []sockdiag.Socket, between time.Duration) []Flow {
	earlier := map[uint64]sockdiag.Socket{}
	for _, socket := range before {
		earlier[socket.Cookie] = socket
	}
	carried := map[[2]netip.AddrPort]Carried{}
	for _, c := range s.Carried {
		carried[[2]netip.AddrPort{c.Local, c.Via}] = c
	}
	rate := func(now, then uint64) int64 { return int64(float64(now-min(now, then)) / between.Seconds()) }
	flows := []Flow{}
	for _, socket := range after {
		_, relays := carried[[2]netip.AddrPort{socket.Peer, socket.Local}]
		if relays || isRelayPort(socket.Local.Port(), s.Port) || isRelayPort(socket.Peer.Port(), s.Port) {
			continue
		}
		then := earlier[socket.Cookie]
		f := Flow{socket.Local, socket.Peer, s.pathOf(socket), rate(socket.Sent, then.Sent), rate(socket.Received, then.Received)}
		if c, ok := carried[[2]netip.AddrPort{socket.Local, socket.Peer}]; ok {
			f.Peer, f.Path = c.Peer, Relayed
			// An idle carrier gives its pages back, and takes new ones when it is used again.
			resting := f.Sending+f.Receiving == 0 && s.isNeighbour(c.Peer.Addr())
			if !c.Shared && !resting {
				f.Path = RelayedTCP
			}
		}
		flows = append(flows, f)
	}
	slices.SortFunc(flows, func(a, b Flow) int {
		return cmp.Or(cmp.Compare(b.Sending+b.Receiving, a.Sending+a.Receiving), a.Local.Compare(b.Local), a.Peer.Compare(b.Peer))
	})
	return flows
}

func (s Status) isNeighbour(a netip.Addr) bool {
	return slices.ContainsFunc(s.Neighbours, func(n Neighbour) bool { return n.Addr == a })
}

// pathOf is for a connection that is not relayed.
func (s Status) pathOf(socket sockdiag.Socket) Path {
	i := slices.IndexFunc(s.Neighbours, func(n Neighbour) bool { return n.Addr == socket.Peer.Addr() })
	switch {
	case i < 0:
		return Direct
	case slices.Contains(s.Neighbours[i].Ports, socket.Peer.Port()), s.Expose.Has(socket.Local.Port()):
		return Movable
	}
	return NotExposed
}
