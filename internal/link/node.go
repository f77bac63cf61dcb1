package link

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/backends"
	"github.com/xensock/xensock/modex"
)

// Config describes one process to its links.
type Config struct {
	Self modex.Record
	// Listeners accept calls at Self.Addrs. The node closes them.
	Listeners []net.Listener
	// Supply has the back ends. The caller closes it, after Released.
	Supply *backends.Supply
	// Backends stand in for a Supply, and never change. They are in order of kind.
	Backends []grant.Backend
	// Lacks says why a back end that was asked for is not among them. It
	// overrides what the Supply says.
	Lacks string
	// RingSize is the size to which a busy link's sending ring grows: a power of
	// two from MinRingSize to ringbuf.MaxSize.
	RingSize int
	// PeerTimeout is how long a peer's guest may be silent. 0 is for ever.
	PeerTimeout time.Duration
	// RequireShared makes a link fail where it would start on TCP.
	RequireShared bool
	// Spin is for a program that waits in Send and Recv, and never calls Poll. They
	// then poll briefly before they sleep.
	Spin bool
	// Arrived, if set, gets what Arrival would return, each on a goroutine of its own.
	Arrived func(*Link)
	// Warn is told when trouble at this end puts a link on TCP.
	Warn func(line string)

	// admit, if set, has a say before each offer.
	admit func(peer grant.Identity) error
	// wrapChannel lets tests inject faults.
	wrapChannel func(Channel) Channel
}

// Signals tell a polling caller, C included, when the node is worth a call.
type Signals struct {
	Arrivals atomic.Uint32 // links that Arrival has yet to return
	Sockets  atomic.Uint32 // links whose messages Poll would fetch
}

// A Node is one process's end of all its links.
type Node struct {
	cfg     Config
	signals *Signals
	poller  *poller
	// leaveGo undoes the poller's waitInGo.
	leaveGo func()

	// meeting lasts while the node takes new links.
	meeting     context.Context
	stopMeeting context.CancelFunc
	acceptors   sync.WaitGroup

	mu       sync.Mutex
	links    map[modex.Process]*Link
	arrivals []*Link
}

// NewNode starts to accept links.
func NewNode(cfg Config) (*Node, error) {
	p, err := newPoller()
	if err != nil {
		return nil, err
	}
	n := &Node{cfg: cfg, signals: new(Signals), poller: p, leaveGo: func() {}, links: map[modex.Process]*Link{}}
	if cfg.Spin {
		if n.leaveGo, err = p.waitInGo(); err != nil {
			p.close()
			return nil, err
		}
	}
	n.meeting, n.stopMeeting = context.WithCancel(context.Background())
	for _, listener := range cfg.Listeners {
		n.acceptors.Go(func() { n.accept(listener) })
	}
	// The kernel takes milliseconds over this, which the first link would wait for.
	go func() { _ = registerMembarrier() }()
	return n, nil
}

// Signals returns the node's signals.
func (n *Node) Signals() *Signals { return n.signals }

// Link returns the one link to a peer. It connects on first use.
func (n *Node) Link(peer modex.Record) *Link {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.links[peer.Process]
	if l == nil {
		l = newLink(&n.cfg, peer.NameBeside(n.cfg.Self), compare(n.cfg.Self.Process, peer.Process) < 0)
		l.node, l.peer = n, peer
		l.callee.Store(&peer)
		n.links[peer.Process] = l
	}
	// A call from the peer may have made the link, without saying how to call back.
	if len(peer.Addrs) > 0 {
		l.callee.Store(&peer)
	}
	return l
}

// SameJob reports whether the peer of a node's link is in this process's job.
func (l *Link) SameJob() bool { return l.peer.Process.Job == l.cfg.Self.Process.Job }

// Links returns all links, in order of their peers.
func (n *Node) Links() []*Link {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.SortedFunc(maps.Values(n.links), func(a, b *Link) int { return compare(a.peer.Process, b.peer.Process) })
}

// Arrival returns, once each, the links that either end has begun to use. It
// returns nil when there is no new one.
func (n *Node) Arrival() *Link {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.arrivals) == 0 {
		return nil
	}
	l := n.arrivals[0]
	n.arrivals = n.arrivals[1:]
	n.signals.Arrivals.Store(uint32(len(n.arrivals)))
	return l
}

func (n *Node) announce(l *Link) {
	if n.cfg.Arrived != nil {
		go n.cfg.Arrived(l)
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.arrivals = append(n.arrivals, l)
	n.signals.Arrivals.Store(uint32(len(n.arrivals)))
}

// Poll serves the links' channels on the caller's thread, without waiting.
// While it is called often, no other thread wakes up to do so.
func (n *Node) Poll() { n.poller.poll() }

// Close closes every link as Link.Close does, and then the node.
func (n *Node) Close(ctx context.Context) error {
	n.stopMeeting()
	for _, listener := range n.cfg.Listeners {
		listener.Close()
	}
	n.acceptors.Wait()
	links := n.Links()
	errs := make([]error, len(links))
	var closing sync.WaitGroup
	for i, l := range links {
		closing.Go(func() { errs[i] = l.Close(ctx) })
	}
	closing.Wait()
	n.leaveGo()
	n.poller.close()
	return errors.Join(errs...)
}

// Released is closed once no link uses the back ends. That is so when Close
// returns, unless its ctx had ended. Call it after Close.
func (n *Node) Released() <-chan struct{} {
	released := make(chan struct{})
	go func() {
		defer close(released)
		for _, l := range n.Links() {
			<-l.done
		}
	}()
	return released
}

// patience bounds a wait for a peer that is known to be one.
func (c *Config) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.PeerTimeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, c.PeerTimeout)
}

func compare(a, b modex.Process) int {
	return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.Rank, b.Rank))
}
