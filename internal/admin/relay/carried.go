package relay

import (
	"net"
	"net/netip"

	"github.com/xensock/xensock"
)

// Carried is a relayed connection.
type Carried struct {
	// Local and Peer are as the program in this guest sees them.
	Local netip.AddrPort `json:"local"`
	Peer  netip.AddrPort `json:"peer"`
	// Via is the relay's socket, which is the peer as the kernel sees it.
	Via netip.AddrPort `json:"via"`
	// Shared is false while the carrier is on TCP.
	Shared bool `json:"shared"`
}

type carried struct {
	Carried
	carrier *xensock.Conn
}

func (r *relay) carry(local *net.TCPConn, carrier *xensock.Conn, ends Carried) {
	c := &carried{ends, carrier}
	r.mu.Lock()
	r.carried[c] = struct{}{}
	r.mu.Unlock()
	join(local, carrier)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.carried, c)
}

func (r *relay) load() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.carried) + r.dialling
}

func (r *relay) countDialling(change int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dialling += change
}
