package node

import (
	"net/netip"
	"sync/atomic"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/modex"
)

// A Peer is another process, and the link to it.
type Peer struct {
	*link.Link
	// Record has no addresses and no secret if the peer called first.
	Record modex.Record

	node *Node
	// leader is set if this end is the lower process, which decides between connections.
	leader bool
	// target is the record to dial, with addresses and secret once they are known.
	target atomic.Pointer[modex.Record]
	// partner is set once the link has a connection. Only that process may bring another.
	partner atomic.Pointer[partner]
	// unanswered counts the calls that the peer's kernel has taken, and its process has not.
	unanswered atomic.Int32

	announced    bool // guarded by the node's mutex
	mailFinished bool // guarded by the post office's mutex
}

// A partner is the process at the other end of a link's latest connection.
type partner struct {
	record modex.Record
	// addr is the address in the record that is known to lead there, if any is.
	addr netip.AddrPort
	// inbound is set if this end knows addr only because a call has come from that machine.
	inbound bool
}

func newPeer(n *Node, record modex.Record) *Peer {
	p := &Peer{Record: record, node: n, leader: compare(n.cfg.Self.Process, record.Process) < 0}
	p.target.Store(&record)
	hooks := link.Hooks{
		Started: func() { n.announce(p) }, Dial: p.dial, Redial: p.redial,
		Answering: func() bool { return p.unanswered.Load() > 0 },
	}
	if n.post != nil {
		hooks.Mail = mail{n.post, p}
	}
	p.Link = link.New(&n.cfg.Config, record.NameBeside(n.cfg.Self), p.leader, hooks)
	return p
}
