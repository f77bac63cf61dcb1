// Package node is one rank's end of all its links. It listens, dials a peer on first use,
// and makes one link of however many connections the two ends open. A caller is not
// trusted until it has proved that it knows the secret in this rank's address record.
package node

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/fastpath"
	"github.com/xensock/xensock/internal/link/mailbox"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/modex"
	"github.com/xensock/xensock/ringbuf"
)

// Config describes one rank to its node.
type Config struct {
	// Config is for every link, except that the node sets its Policy and Spin. The caller
	// closes the Backends, after WaitReleased.
	link.Config
	// Polled says that the program polls the node and its links, as MPI does, instead of
	// waiting in Send and Recv.
	Polled bool
	Self   modex.Record
	// Listeners accept connections at Self.Addrs. The node closes them.
	Listeners []net.Listener
	// Arrived, if set, gets what Arrival would return, each on a goroutine of its own.
	Arrived func(*Peer)
	// Mailbox, if set, is the one that Self names, and the node closes it. It wakes nobody, so
	// the program must call Collect when the Doorbell in the Alarm's Signals rings.
	Mailbox *mailbox.Box
}

// A Node has a rank's peers. It is safe for concurrent use.
type Node struct {
	Poller *control.Poller
	Alarm  *fastpath.Alarm

	cfg      Config
	acceptor *acceptor
	spare    spare
	post     *postOffice // nil without a mailbox

	// mu may be taken with the mutex of a link's lifecycle held.
	mu sync.Mutex
	// A peer whose link has ended stays until Forget, without its pages and buffers. The
	// end is final for that peer, and its Status goes into the report.
	peers map[modex.Process]*Peer
	// unused has the peers that only Expect has returned, and whose links have not started.
	unused   map[*Peer]bool
	arrivals []*Peer
}

// New starts to accept connections.
func New(cfg Config) (*Node, error) {
	poller, err := control.NewPoller()
	if err != nil {
		return nil, advice.Explain(err)
	}
	alarm := &fastpath.Alarm{Signals: new(fastpath.Signals)}
	// A rank's ring grows to its full size in one round.
	growth := rings.Growth{Factor: ringbuf.MaxSize / rings.MinSize, Budget: new(rings.Budget)}
	cfg.Spin = !cfg.Polled
	cfg.Policy = link.Policy{TimeoutName: "peer_timeout", PingInterval: pingInterval, Growth: growth, Alarm: alarm}
	n := &Node{Poller: poller, Alarm: alarm, cfg: cfg, peers: map[modex.Process]*Peer{}, unused: map[*Peer]bool{}}
	n.spare.refill()
	if cfg.Mailbox != nil {
		n.post = newPostOffice(n, cfg.Mailbox)
		n.post.start()
	}
	n.acceptor = startAcceptor(n)
	// The kernel takes milliseconds over this, which the first link would otherwise wait for.
	go func() { _ = fastpath.RegisterBarrier() }()
	return n, nil
}

// Peer returns the one Peer for a process. Its link connects on first use.
func (n *Node) Peer(record modex.Record) *Peer {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.peerLocked(record)
	// The caller may be a handshake, which is about to start the link.
	delete(n.unused, p)
	return p
}

// Expect is Peer for an owner that may Forget the peer without having used its link.
func (n *Node) Expect(record modex.Record) *Peer {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.peerLocked(record)
}

func (n *Node) peerLocked(record modex.Record) *Peer {
	p := n.peers[record.Process]
	if p == nil {
		p = newPeer(n, record)
		n.peers[record.Process] = p
		n.unused[p] = true
	}
	// The Peer may have been made for a caller, which does not say how to call back.
	if len(record.Addrs) > 0 {
		p.target.Store(&record)
	}
	return p
}

// Forget drops a peer, so that the next use of its process, by either end, makes a new
// link. It reports false and does nothing unless the link has Ended and has been announced,
// or else is Dormant and has come only from Expect. Nobody may use the link meanwhile.
func (n *Node) Forget(p *Peer) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	over := hasEnded(p) && !slices.Contains(n.arrivals, p)
	if n.peers[p.Record.Process] != p || !over && !n.unused[p] {
		return false
	}
	delete(n.peers, p.Record.Process)
	delete(n.unused, p)
	return true
}

func hasEnded(p *Peer) bool {
	select {
	case <-p.Entered(link.Ended):
		return true
	default:
		return false
	}
}

// Peers returns all peers, in order of job and rank.
func (n *Node) Peers() []*Peer {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.SortedFunc(maps.Values(n.peers), func(a, b *Peer) int { return compare(a.Record.Process, b.Record.Process) })
}

func compare(a, b modex.Process) int {
	return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.Rank, b.Rank))
}

// Arrival returns, once each, the peers whose links either end has begun to use. It
// returns nil when there is no new one.
func (n *Node) Arrival() *Peer {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.arrivals) == 0 {
		n.Alarm.Signals.Arrivals.Store(0)
		return nil
	}
	p := n.arrivals[0]
	n.arrivals[0] = nil
	n.arrivals = n.arrivals[1:]
	n.Alarm.Signals.Arrivals.Store(uint32(len(n.arrivals)))
	return p
}

// Summon makes whoever polls the node call Arrival, although no link may be new.
func (n *Node) Summon() {
	n.Alarm.Signals.Arrivals.Store(1)
	n.Alarm.Raise()
}

func (n *Node) announce(p *Peer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.announced {
		return
	}
	p.announced = true
	delete(n.unused, p)
	if n.cfg.Arrived != nil {
		go n.cfg.Arrived(p)
		return
	}
	n.arrivals = append(n.arrivals, p)
	n.Alarm.Signals.Arrivals.Store(uint32(len(n.arrivals)))
	n.Alarm.Raise()
}
