package link

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/xensock/xensock/internal/base/admission"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/modex"
)

// Signals tell a polling caller, C included, when the node is worth a call.
type Signals struct {
	Arrivals atomic.Uint32 // links that Arrival has yet to return
	Sockets  atomic.Uint32 // links whose messages Poll would fetch
	Armed    atomic.Uint32 // the caller sets it to 1 before it waits for the Alarm
}

// A Node is one process's end of all its links.
type Node struct {
	cfg     Config
	signals *Signals
	poller  *poller
	spare   spare
	alarm   alarm

	// meeting lasts while the node takes new links.
	meeting     context.Context
	stopMeeting context.CancelFunc
	acceptors   sync.WaitGroup
	strangers   *admission.Limiter

	mu sync.Mutex
	// A link that has ended stays, without its pages and buffers: its end is final
	// for that peer, and its Status goes into the report.
	links    map[modex.Process]*Link
	arrivals []*Link
}

// NewNode starts to accept links.
func NewNode(cfg Config) (*Node, error) {
	p, err := newPoller(cfg.Spin)
	if err != nil {
		return nil, advice.Explain(err)
	}
	n := &Node{cfg: cfg, signals: new(Signals), poller: p, strangers: admission.New(maxStrangers, strangerTurn), links: map[modex.Process]*Link{}}
	n.spare.refill()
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
		l = newLink(&n.cfg, ofRank, peer.NameBeside(n.cfg.Self), compare(n.cfg.Self.Process, peer.Process) < 0)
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
	n.raiseAlarm()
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
	n.poller.close()
	n.spare.close()
	n.alarm.close()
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

func compare(a, b modex.Process) int {
	return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.Rank, b.Rank))
}
