package socket

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/base/trace"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/neighbour"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/socket/lane"
)

const (
	// maxJoins is how many joins a dialer runs on one link at once. The acceptor allows
	// more, because it may be the last to finish each.
	maxJoins, maxClaims = 32, 512
	// maxLinkLanes is how many connections of one link get a lane without requiring one.
	maxLinkLanes = 1024
)

// A link is what two processes keep for all their connections: a wire for messages and
// wake-ups, and from the first join on, a board. It is opened by the dialer of those
// connections, and outlives a stream that breaks:
//
//	           the stream breaks
//	attached ◀───────────────────▶ broken    the dialer calls again, and the lanes are polled
//	   │        a new one comes      │
//	   ▼                             ▼       nobody needs it, or no stream has come in time
//	 ended                          lost
//
// Either way its connections then go on over TCP. Fixed ones cannot, so they keep the lanes
// of a link that is lost until they have joined again on another.
type link struct {
	// These never change.
	hub         *Hub
	peer        *neighbour.Call // the first stream, which says who the peer is
	dialled     bool
	credentials credentials
	ctx         context.Context // ends with the link
	cancel      context.CancelCauseFunc
	turns       chan struct{} // has an element for each join that the dialer is running

	wire     wire
	news     news
	redials  redials // is unused at the dialer
	attempts uint64  // counts the dialer's calls, and belongs to the link's goroutine
	// holders counts those who may touch the board: the link's goroutines, joins and lanes.
	holders atomic.Int32
	ending  atomic.Pointer[ending] // nil while the link lasts
	heard   atomic.Uint64          // counts the peer's messages

	making sync.Mutex // is held by a dialer's join that may have to make the board

	mu     sync.Mutex // guards the fields below
	joins  map[lane.ID]*exchange
	lanes  map[lane.ID]*shortcut
	spares spares
	lastID lane.ID

	// These belong to the hub's goroutine.
	lastHeard uint64
	quiet     time.Duration
}

// An ending says why a link has ended.
type ending struct {
	cause lane.Cause
	lost  bool // only for want of a stream
}

var (
	errUnlinked  = errors.New("the link to the peer's process has ended")
	errManyLanes = fmt.Errorf("%d connections between the two processes have shared pages already", maxLinkLanes)
)

func startLink(h *Hub, peer *neighbour.Call, dialled bool, c credentials) *link {
	l := &link{
		hub: h, peer: peer, dialled: dialled, credentials: c, turns: make(chan struct{}, maxJoins),
		joins: map[lane.ID]*exchange{}, lanes: map[lane.ID]*shortcut{},
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.attach(peer.Conn, 0)
	l.redials.arrived = make(chan struct{}, 1)
	l.news.made = make(chan struct{})
	l.holders.Store(1)
	go l.run()
	return l
}

func (l *link) run() {
	defer l.letGo()
	stop := context.AfterFunc(l.hub.ctx, func() { l.end(lane.Unlinked, net.ErrClosed) })
	defer stop()
	for l.ctx.Err() == nil {
		m, err := l.wire.receive()
		if m != nil {
			err = l.route(m)
		} else if err == nil {
			l.woken()
		}
		if errors.Is(err, frame.ErrProtocol) {
			l.end(lane.Unlinked, err)
		} else if err != nil && l.ctx.Err() == nil {
			l.restore(err)
		}
	}
	l.windDown()
}

// route passes a message to its join.
func (l *link) route(m *message) error {
	l.heard.Add(1)
	if m.Step == stepGrow {
		if s := l.lane(m.Join); s != nil && l.dialled {
			s.conn.dialer.grow(s)
		}
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	e, running := l.joins[m.Join]
	switch {
	case running:
		return e.deliver(m)
	case m.Step != stepClaim:
		// It was on its way when this end gave up the join.
	case l.dialled || l.lanes[m.Join] != nil || m.Join > lane.MaxID || len(l.joins) >= maxClaims:
		return frame.Errorf("it makes a claim that it may not make")
	default:
		e = l.newExchangeLocked(m.Join)
		if !l.hub.background(e.answerClaim) {
			go e.close()
		}
		return e.deliver(m)
	}
	return nil
}

func (l *link) send(join lane.ID, step step, body any) {
	defer trace.Sending(string(step))()
	if err := l.wire.send(join, step, body); err != nil {
		l.end(lane.Unlinked, err)
	}
}

// end ends the link, unless it has ended already.
func (l *link) end(cause lane.Cause, why error) { l.finish(ending{cause: cause}, why) }

// lose is end for a link whose peer may be alive, and still using its lanes.
func (l *link) lose(why error) { l.finish(ending{lane.Unlinked, true}, why) }

func (l *link) finish(how ending, why error) {
	if !l.ending.CompareAndSwap(nil, &how) {
		return
	}
	l.hub.links.withdraw(l)
	l.cancel(fmt.Errorf("%w: %w", errUnlinked, why))
	l.wire.close()
}

// endCause returns lane.Wanted while the link lasts.
func (l *link) endCause() lane.Cause {
	if how := l.ending.Load(); how != nil {
		return how.cause
	}
	return lane.Wanted
}

func (l *link) isLost() bool {
	how := l.ending.Load()
	return how != nil && how.lost
}

// lane returns nil if there is no such lane. The result is not held.
func (l *link) lane(id lane.ID) *shortcut {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lanes[id]
}

func (l *link) allLanes() []*shortcut {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.lanes))
}

// joining returns the connections of the joins that are running.
func (l *link) joining() (conns []*Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.joins {
		if c := e.subject.Load(); c != nil {
			conns = append(conns, c)
		}
	}
	return conns
}

func (l *link) letGo() {
	if l.holders.Add(-1) > 0 {
		return
	}
	if board := l.news.board.Load(); board != nil {
		board.Pair.Close()
	}
	l.hub.links.remove(l)
}

// addLane makes a lane hear the peer's news. The caller holds the link.
func (l *link) addLane(s *shortcut) {
	l.holders.Add(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lanes[s.id] = s
}

// release takes back a lane that has no holder.
func (l *link) release(s *shortcut) {
	defer l.letGo()
	l.mu.Lock()
	delete(l.lanes, s.id)
	kept := l.ctx.Err() == nil && l.spares.keep(s)
	l.mu.Unlock()
	if !kept {
		s.Pair.Close()
	}
}

// hasRoom reports whether a connection that can do without a lane may have one.
func (l *link) hasRoom() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.lanes) < maxLinkLanes
}

func (l *link) tick() {
	l.checkHealth()
	l.tickNews()
	lanes := l.allLanes()
	for _, s := range lanes {
		s.tick()
	}
	l.mu.Lock()
	expired := l.spares.tick(l.dialled)
	l.mu.Unlock()
	expired.close()

	l.quiet += tick
	if heard := l.heard.Load(); heard != l.lastHeard || len(lanes) > 0 {
		l.lastHeard = heard
		l.quiet = 0
	}
	// It is left to the dialer, which knows that it is not about to make a claim.
	limit := l.hub.quietLimit()
	if !l.dialled {
		limit *= 2
	}
	if l.quiet > limit {
		l.end(lane.Unlinked, fmt.Errorf("the peer has said nothing for %v", limit))
	}
}

// checkHealth ends the link if its back end has been drained or lost.
func (l *link) checkHealth() {
	board := l.news.board.Load()
	if board == nil {
		return
	}
	health := board.Pair.Ref.Health()
	switch {
	case errors.Is(health, shm.ErrLost):
		for _, s := range l.allLanes() {
			s.conn.distrust(health)
		}
		l.end(lane.Unlinked, health)
	case health != nil && !slices.ContainsFunc(l.allLanes(), func(s *shortcut) bool { return s.fixed }):
		l.end(lane.Drained, health)
	}
}

// peerDied is called by a back end that has seen the peer's process or guest end. The
// kernel of a guest that is gone cannot close its connections.
func (l *link) peerDied(how error) {
	l.end(lane.Unlinked, how)
	if !errors.Is(how, shm.ErrGuestGone) {
		return
	}
	for _, s := range l.allLanes() {
		if !s.conn.poll().PeerClosed {
			s.conn.fail(how)
		}
	}
}
