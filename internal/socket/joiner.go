package socket

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/neighbour"
)

const (
	// A connection is busy, and worth a join, once it has made busyCalls calls of TCP within
	// busyTime. Every bytesPerCall that they move count as one more.
	busyCalls    = 32
	busyTime     = 4 * time.Second
	bytesPerCall = 8 << 10

	// maxOptionalJoins bounds the goroutines that a burst of busy connections to one address
	// starts. The others try again after their next busyCalls.
	maxOptionalJoins = 4 * maxJoins

	// After a join has failed, the next waits for a pause that doubles from one of these to the other.
	shortestPause, longestPause = 100 * time.Millisecond, 4 * time.Second
	// announceTime is how long after it has begun to listen a listener may take to show its card.
	announceTime = 100 * time.Millisecond
	// An urgent claim waits for its connection to be accepted, for a time that doubles likewise.
	shortestClaim, longestClaim = 10 * time.Millisecond, time.Second
)

// A joiner decides when a dialled connection joins, and finds the link on which it does.
type joiner struct {
	// These never change.
	conn             *Conn
	began, connected time.Duration // when the dial did

	// undecided is the search that has not ruled out an urgent listener. It is set by the dial.
	undecided *route

	calls atomic.Int64 // on TCP, since the last look at the clock
	// eager means that an end requires shared memory, so that any call on TCP is reason to join.
	eager     atomic.Bool
	queuedOn  atomic.Pointer[link] // the link on which the join is waiting for its turn
	leftQueue atomic.Bool          // such a wait has ended, and the dial has not made up for it yet

	mu        sync.Mutex // guards the fields below
	running   bool
	outgrown  *shortcut     // has asked to grow while a join was running
	closed    chan struct{} // is made before the first join, and closed with the connection
	asked     lengths       // since the last join or wrong proof
	lastLook  time.Duration
	notBefore time.Duration
	pause     time.Duration
}

func newJoiner(c *Conn, began time.Duration) *joiner {
	connected := now()
	return &joiner{conn: c, began: began, connected: connected, lastLook: connected}
}

// noteTCP counts a call of TCP that moves n bytes. It does nothing for a nil joiner.
func (j *joiner) noteTCP(n int) {
	if j == nil {
		return
	}
	calls := j.calls.Add(1 + int64(n/bytesPerCall))
	if calls < busyCalls && !j.eager.Load() {
		return
	}
	j.calls.Store(0)
	if !j.conn.is(started) || j.conn.is(exported) || j.conn.lane() != nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	t := now()
	busy := j.eager.Load() || t-j.lastLook < busyTime || n >= busyCalls*bytesPerCall
	j.lastLook = t
	if busy && t >= j.notBefore && (j.eager.Load() || j.conn.hub.routes.countJoins(j.conn.ends, 0) < maxOptionalJoins) {
		j.startLocked()
	}
}

// hurry makes the connection join now, and whenever it is used on TCP.
func (j *joiner) hurry() {
	j.eager.Store(true)
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.conn.lane() == nil {
		j.startLocked()
	}
}

// grow replaces a lane with one whose rings are larger.
func (j *joiner) grow(s *shortcut) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.running {
		j.outgrown = s // it may come from the join that is about to return
	} else if j.conn.lane() == s && now() >= j.notBefore {
		j.startLocked()
	}
}

// rejoin replaces a stranded lane with one on a new link.
func (j *joiner) rejoin() {
	j.mu.Lock()
	defer j.mu.Unlock()
	s := j.conn.lane()
	if s != nil && s.isStranded() && now() >= j.notBefore {
		j.startLocked()
	}
}

func (j *joiner) startLocked() {
	if j.running || j.conn.is(closed|failed) {
		return
	}
	if j.closed == nil {
		j.closed = make(chan struct{})
	}
	j.conn.hub.routes.countJoins(j.conn.ends, 1)
	j.running = j.conn.hub.background(j.run)
}

// close ends a join's wait for its turn.
func (j *joiner) close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed != nil {
		close(j.closed)
	}
}

func (j *joiner) run() {
	j.conn.list()
	err := j.join()
	j.conn.hub.routes.countJoins(j.conn.ends, -1)
	if err == nil {
		j.conn.hub.routes.believe(j.conn.ends)
	}
	j.mu.Lock()
	j.running = false
	if err == nil {
		j.pause = 0
	} else {
		j.pause = min(max(2*j.pause, shortestPause), longestPause)
		j.notBefore = now() + j.pause
	}
	outgrown := j.outgrown
	j.outgrown = nil
	j.mu.Unlock()
	j.conn.joined(err)
	if outgrown != nil {
		j.grow(outgrown)
	}
}

// join searches, and claims the connection from each candidate in turn.
func (j *joiner) join() error {
	c := j.conn
	h := c.hub
	if s := c.lane(); s != nil && !s.isStranded() {
		return j.claimInTurn(s.link, claimOptions{})
	}
	began := now()
	since := began - routeLife
	thorough := false
	for wait := shortestClaim; ; wait = min(2*wait, longestClaim) {
		r := h.routes.search(c.ends, since, thorough)
		<-r.done
		roundBegan := now()
		mayPass, err := j.tryAll(r, wait)
		// Only a search that began after the dial can show that there is nobody else to ask.
		conclusive := r.began >= j.connected && (r.thorough || !h.cfg.RequireShared)
		patient := h.cfg.RequireShared && !c.firstJoinIsOver() || j.eager.Load() && now()-began < h.cfg.HandshakeTimeout
		switch {
		case err == nil || isFinal(err) || c.is(closed|failed):
			return err
		case !conclusive:
			since = j.connected
			thorough = h.cfg.RequireShared
		case patient && (mayPass || len(r.found) == 0 && r.began < j.connected+announceTime):
			syncx.Sleep(h.ctx, roundBegan+wait-now())
			since = max(since, now()-routeLife)
			if len(r.found) == 0 {
				since = now()
			}
		default:
			return err
		}
	}
}

func (c *Conn) firstJoinIsOver() bool { return isClosed(c.firstJoin().done) }

// tryAll also reports whether the cause of a failure may pass by itself.
func (j *joiner) tryAll(r *route, wait time.Duration) (mayPass bool, err error) {
	if len(r.found) == 0 {
		return r.err != nil, j.conn.hub.noNeighbour(r.err)
	}
	options := claimOptions{rivals: len(r.found) > 1}
	if j.eager.Load() {
		options.wait = wait
	}
	for _, candidate := range r.found {
		failure := j.try(candidate, options)
		if failure == nil || isFinal(failure) {
			return false, failure
		}
		mayPass = mayPass || isAny(failure, errUnknown, errUnlinked, errNoAnswer, os.ErrDeadlineExceeded)
		// A candidate that is late may be the listener, and then the others' failures explain nothing.
		if !errors.Is(err, errNoAnswer) {
			err = failure
		}
	}
	return mayPass, err
}

func (j *joiner) try(candidate neighbour.Found, options claimOptions) error {
	l, err := j.conn.hub.links.to(candidate)
	if err != nil {
		return err
	} else if !j.eager.Load() && !l.hasRoom() {
		return errManyLanes
	}
	return j.claimInTurn(l, options)
}

func (j *joiner) claimInTurn(l *link, options claimOptions) error {
	if !j.takeTurn(l) {
		return errClosed
	}
	defer func() { <-l.turns }()
	err := l.claim(j.conn, options)
	if errors.Is(err, errNoSpare) {
		options.noSpare = true
		err = l.claim(j.conn, options)
	}
	return err
}

// takeTurn reports false if the connection is closed first. The joins ahead end with the link at the latest.
func (j *joiner) takeTurn(l *link) bool {
	select {
	case l.turns <- struct{}{}:
		return true
	default:
	}
	j.queuedOn.Store(l)
	defer j.queuedOn.Store(nil)
	select {
	case l.turns <- struct{}{}:
		j.leftQueue.Store(true)
		return true
	case <-j.closed:
		return false
	}
}
