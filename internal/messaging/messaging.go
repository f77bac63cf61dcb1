// Package messaging moves one rank's messages, puts and gets over its links. It
// is the engine of btl.Rank, which says what each operation promises.
//
// A peer is trusted with the buffers whose keys it knows, and with nothing
// else: a frame that makes no sense ends that peer's link.
//
// One mutex guards everything, and a caller's buffer is touched only under it.
// So an operation can be ended, or a buffer deregistered, at any moment.
package messaging

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/xensock/xensock/internal/link"
)

// Any stands for whichever peer has a message.
const Any = -1

// The errors that are not a link's.
var (
	ErrClosed = fmt.Errorf("this rank has been %w", link.ErrClosed)
	ErrKey    = errors.New("no buffer is registered under that key")
	ErrBounds = errors.New("out of the registered buffer's bounds")
)

// Config says how a courier reaches its peers.
type Config struct {
	Rank, Size int
	// Link returns the link to a rank, or nil for the courier's own.
	Link func(rank int) (*link.Link, error)
	// Blame turns the cause of a peer's end into the error that callers get.
	Blame func(rank int, cause error) error
	// EagerLimit is the longest message that goes before it is asked for.
	EagerLimit int
	// RingSize is the size to which rings grow.
	RingSize int
}

// A Courier is safe for concurrent use.
type Courier struct {
	cfg     Config
	workers sync.WaitGroup
	// stopped ends once the links have closed or been cut.
	stopped context.Context
	stop    context.CancelFunc

	mu      sync.Mutex
	closed  bool
	byRank  []*peer // nil until first use
	peers   []*peer // those that have been used
	turn    int     // where in peers a receive from Any starts to look
	posted  []*Op   // the receives that wait, oldest first
	spare   []*Op
	buffers map[Key][]byte
	anyone  waiters // for a message from Any
}

// New returns a courier with no peers yet.
func New(cfg Config) *Courier {
	c := &Courier{cfg: cfg, byRank: make([]*peer, cfg.Size), buffers: map[Key][]byte{}}
	c.stopped, c.stop = context.WithCancel(context.Background())
	return c
}

// Add starts to serve a peer that has called, or notes that one is out of reach.
func (c *Courier) Add(rank int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _ = c.peer(rank)
}

func (c *Courier) peer(rank int) (*peer, error) {
	switch {
	case c.closed:
		return nil, ErrClosed
	case rank < 0 || rank >= len(c.byRank):
		return nil, fmt.Errorf("there is no rank %d: the job has 0 to %d", rank, len(c.byRank)-1)
	case c.byRank[rank] == nil:
		c.byRank[rank] = c.newPeer(rank)
		c.peers = append(c.peers, c.byRank[rank])
	}
	return c.byRank[rank], nil
}

// State is what a courier knows of a peer beyond its link's status.
type State struct {
	Link   *link.Link // nil if unused, out of reach, or the courier's own rank
	Looped uint64     // bytes sent to the courier's own rank
	Err    error
}

// State does not add the peer.
func (c *Courier) State(rank int) State {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.byRank[rank]; p != nil {
		return State{p.link, p.looped, p.err}
	}
	return State{}
}

// Close ends all receives, puts and gets, finishes the sends, and closes the
// links. It reports the peers that may not have got all that was sent to them.
func (c *Courier) Close(ctx context.Context) error {
	c.mu.Lock()
	c.closed = true
	for len(c.posted) > 0 {
		c.cancel(c.posted[0], ErrClosed)
	}
	clear(c.buffers)
	peers := c.peers
	c.mu.Unlock()

	errs := make([]error, len(peers))
	var closing sync.WaitGroup
	for i, p := range peers {
		closing.Go(func() { errs[i] = p.close(ctx) })
	}
	closing.Wait()
	c.stop()
	c.workers.Wait()
	return errors.Join(errs...)
}
