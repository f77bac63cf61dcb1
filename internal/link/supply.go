package link

import (
	"cmp"
	"errors"
	"net"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/shm/procstatus"
)

// A link borrows back ends for each round, and its rings keep the one that they
// are in. When that is drained the link withdraws them, when it is lost the link
// fails, and when there are new ones a link on TCP tries again.

func (c *Config) acquire() *pool.Ref {
	if c.View == nil {
		return &pool.Ref{Set: pool.Set{List: c.Backends, Unavailable: c.Unavailable}}
	}
	ref := c.View.Acquire()
	ref.Unavailable = cmp.Or(c.Unavailable, ref.Unavailable)
	return ref
}

// fixed reports whether this end cannot do without rings.
func (c *Config) fixed() bool { return c.admit != nil || c.View != nil && c.View.Pinned() }

// member is a link as its view sees it.
type member struct{ *Link }

func (m member) Review() {
	// Not left to run, which may be in a round with a peer that is stopped.
	if notice := m.ref.Load().Notice(); errors.Is(notice, grant.ErrLost) {
		m.fail(notice)
	}
	syncx.Notify(m.news)
}

func (m member) Describe() (row procstatus.Row, obstacle string) {
	s := m.Status()
	row = procstatus.Row{Peer: m.name, SharedSent: s.Shared.Sent, SharedReceived: s.Shared.Received, TCPSent: s.TCP.Sent, TCPReceived: s.TCP.Received}
	if m.traits.stream {
		if host, _, err := net.SplitHostPort(m.name); err == nil {
			row.Peer = host
		}
	}
	switch s.Path {
	case Shared:
		row.Shared, row.Backend = 1, s.Via.Kind.String()
		if m.peerFixed.Load() && s.Via.Kind != grant.Local {
			obstacle = "its peer at " + row.Peer + " has set Domains, and so needs shared memory"
		}
	case TCP:
		row.TCP, row.Why = 1, s.Why
	case Pending, Closed:
	}
	return row, obstacle
}

// wanted is what this end proposes now.
func (l *Link) wanted() want {
	if l.ref.Load().Notice() != nil && !l.cfg.fixed() && !l.peerFixed.Load() {
		return max(l.want, wantTCP)
	}
	return l.want
}

// roundDue reports whether the back ends have changed in a way that calls for one.
func (l *Link) roundDue() (bool, error) {
	if notice := l.ref.Load().Notice(); errors.Is(notice, grant.ErrLost) {
		return false, notice
	} else if l.rings != nil {
		return l.wanted() != l.want, nil
	}
	return l.want == wantRings && l.cfg.View != nil && l.cfg.View.Generation() != l.tried, nil
}
