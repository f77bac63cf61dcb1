// Package messaging moves one rank's messages, puts and gets over its links. It
// is the engine of btl.Rank, which says what each operation promises.
//
// A peer is trusted with the buffers whose keys it knows, and with nothing else.
// A frame that breaks the protocol ends that peer's link.
//
// Every operation belongs to one peer, and its buffer is touched only under that
// peer's mutex, one piece at a time. An operation can therefore be cancelled at
// any moment, and a copy for one peer never holds up another. The order of locks
// is Endpoint.mu, then one peer.mu, then registry.mu or the link's own locks.
package messaging

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link"
)

// The errors that do not come from a link.
var (
	ErrClosed = fmt.Errorf("this rank has been %w", link.ErrClosed)
	ErrKey    = errors.New("no buffer is registered under that key")
	ErrBounds = errors.New("out of the registered buffer's bounds")
)

// Config says how an endpoint reaches its peers.
type Config struct {
	Rank, Size int
	// Link returns the link to a rank, or nil for the endpoint's own rank.
	Link func(rank int) (*link.Link, error)
	// Probe returns nil if a rank is still in the job, or else why it seems not to be. It
	// makes no link, and waits for a rank that is slow or stopped.
	Probe func(ctx context.Context, rank int) error
	// PeerError turns the cause of a peer's end into the error that callers get.
	PeerError func(rank int, cause error) error
	// EagerLimit is the longest message that is sent before it is asked for.
	EagerLimit int
	// RingSize is the size to which rings grow.
	RingSize int
}

// An Endpoint is one rank's table of peers. It is safe for concurrent use.
type Endpoint struct {
	cfg        Config
	registry   registry
	anySource  anySource
	lookout    lookout
	added      chan struct{}   // It tells Close of a new peer.
	goroutines sync.WaitGroup  // The lookout, and the peers' background readers and writers.
	running    context.Context // It ends once the links have been closed or cut.
	stop       context.CancelFunc

	// mu is held to change the fields below. The atomic ones are read without it.
	mu      sync.Mutex
	closed  atomic.Bool             // Close has begun.
	ended   bool                    // Close has closed all peers, and no more are added.
	absent  map[int]bool            // The ranks that are not in use, and that a probe has found gone.
	absence atomic.Pointer[absence] // It sums up absent.
	byRank  []atomic.Pointer[peer]  // An entry is nil until its first use.
	inUse   atomic.Pointer[[]*peer] // The entries that are not nil.
}

// New returns an endpoint with no peers yet.
func New(cfg Config) *Endpoint {
	e := &Endpoint{cfg: cfg, byRank: make([]atomic.Pointer[peer], cfg.Size)}
	e.registry.buffers = map[Key][]byte{}
	e.anySource.wake = make(chan struct{}, 1)
	e.lookout = lookout{endpoint: e, wanted: make(chan struct{}, 1), next: cfg.Rank}
	e.added = make(chan struct{}, 1)
	e.absent = map[int]bool{}
	e.absence.Store(new(absence))
	e.running, e.stop = context.WithCancel(context.Background())
	e.inUse.Store(new([]*peer))
	e.goroutines.Go(e.lookout.run)
	return e
}

// Add starts to serve a peer that has called, or notes that one is out of reach. It does
// so even during Close, because a peer that calls then must learn that this rank is closing.
func (e *Endpoint) Add(rank int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ended || rank < 0 || rank >= len(e.byRank) || e.byRank[rank].Load() != nil {
		return
	}
	l, err := e.cfg.Link(rank)
	p := newPeer(e, rank, l)
	p.mu.Lock()
	defer p.mu.Unlock()
	// This comes first, so that no receive from Any counts the peer twice.
	e.forgetAbsentLocked(rank)
	inUse := append(*e.inUse.Load(), p)
	e.inUse.Store(&inUse)
	e.byRank[rank].Store(p)
	syncx.Notify(e.added)
	if err != nil {
		p.fail(p.wrap(err))
	} else if l != nil {
		e.goroutines.Go(p.backgroundReader.run)
	}
}

// lockPeer returns a peer with its mutex held, for the start of an operation.
// Close sets closed before it takes that mutex, so it misses no operation.
func (e *Endpoint) lockPeer(ctx context.Context, rank int) (*peer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if rank < 0 || rank >= len(e.byRank) {
		return nil, fmt.Errorf("there is no rank %d: the job has 0 to %d", rank, len(e.byRank)-1)
	}
	if e.byRank[rank].Load() == nil && !e.closed.Load() {
		e.Add(rank)
	}
	p := e.byRank[rank].Load()
	if p == nil {
		return nil, ErrClosed
	}
	p.mu.Lock()
	if e.closed.Load() {
		p.mu.Unlock()
		return nil, ErrClosed
	}
	return p, nil
}

// State is what an endpoint knows of a peer beyond its link's status.
type State struct {
	Link   *link.Link // It is nil if the peer is unused, out of reach, or this rank.
	Looped uint64     // The bytes that this rank has sent to itself.
	Err    error
}

// State describes a peer without adding it.
func (e *Endpoint) State(rank int) State {
	p := e.byRank[rank].Load()
	if p == nil {
		return State{}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return State{p.link, p.writer.looped, p.err}
}
