package btl

import (
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/modex"
)

// A Path is the way that a peer's bytes take.
type Path string

// The paths.
const (
	PathNone   Path = "none" // not connected yet, or out of reach
	PathShared Path = "shm"
	PathTCP    Path = "tcp"
	PathSelf   Path = "self"
)

// NoDomain is the Domain of a peer whose guest has no domain ID.
const NoDomain = modex.NoDomain

// Traffic counts the bytes of messages, puts and gets, with their headers.
type Traffic struct {
	Sent, Received uint64
}

// A Peer says how a rank is reached.
type Peer struct {
	Rank int
	Host string
	// Domain is the domain ID of the peer's guest, or NoDomain.
	Domain uint32
	// Module is empty if none reaches the peer.
	Module ModuleName
	Path   Path
	Why    string
	// RingSize is the size of the sending ring, on PathShared.
	RingSize          int
	Shared, TCP, Self Traffic
	// Err is why the peer can no longer be used, or nil.
	Err error

	job uint32
}

// Peers describes all ranks, this one included, in order. It connects to none,
// and works after Close.
func (r *Rank) Peers() []Peer {
	peers := make([]Peer, len(r.members))
	for rank, m := range r.members {
		state := r.courier.State(rank)
		p := describe(m.record, state.Link)
		p.Module, p.Err = m.module, state.Err
		if m.why != "" {
			p.Why = m.why
		}
		if m.module == ModuleSelf {
			p.Path, p.Self = PathSelf, Traffic{state.Looped, state.Looped}
		}
		peers[rank] = p
	}
	return peers
}

// describe takes a nil link for a peer that has not been used.
func describe(record modex.Record, l *link.Link) Peer {
	p := Peer{Rank: int(record.Process.Rank), Host: record.Host, Domain: record.Domain, Path: PathNone, Why: "not connected", job: record.Process.Job}
	if l != nil {
		s := l.Status()
		p.Why, p.RingSize, p.Shared, p.TCP = s.Why, s.RingSize, Traffic(s.Shared), Traffic(s.TCP)
		if s.Path != link.Pending {
			p.Path = Path(s.Path.String())
		}
	}
	return p
}
