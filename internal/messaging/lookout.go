package messaging

import (
	"context"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link"
)

const (
	// probeInterval is how long a receive from Any sleeps before each probe.
	probeInterval = time.Second
	// When all the ranks that were probed at once are gone, probeGrowth times as many are
	// next, up to maxProbes. Each silent rank takes a whole timeout to give up.
	probeGrowth, maxProbes = 16, 256
)

// A lookout is the goroutine that finds out, for the receives from Any, when no rank is
// left. A link shows its peer's end by itself, so the lookout does nothing while one is
// alive. Otherwise one living rank is all that it needs to know of. It keeps probing that
// one, and turns to others only when it is gone. It makes no links, and so takes no pages.
type lookout struct {
	endpoint *Endpoint
	wanted   chan struct{} // A receive from Any has gone to sleep.
	next     int           // The rank that answered last, at which the next search begins.
}

// An absence sums up the ranks that ended without ever having a link to this one. Nothing
// shows whether such a rank closed or died, so its end is no error while another is left.
type absence struct {
	ranks   int
	lastErr error
}

// ask may be called by any goroutine.
func (l *lookout) ask() { syncx.Notify(l.wanted) }

func (l *lookout) run() {
	e := l.endpoint
	for {
		select {
		case <-l.wanted:
		case <-e.running.Done():
			return
		}
		if !syncx.Sleep(e.running, probeInterval) {
			return
		}
		if !l.hasLivingLink() {
			l.search()
		}
		if e.anySource.sleepers.Load() > 0 {
			l.ask()
		}
	}
}

// hasLivingLink reports whether there is a peer whose end will show without a probe.
func (l *lookout) hasLivingLink() bool {
	for _, p := range *l.endpoint.inUse.Load() {
		p.mu.Lock()
		living := p.link != nil && p.err == nil
		if living && !p.hasEntered(link.Connecting) {
			// The call that named the peer was cancelled before it used the link.
			p.connect()
		}
		p.mu.Unlock()
		if living {
			return true
		}
	}
	return false
}

// search probes ranks until one answers, or none is left.
func (l *lookout) search() {
	for width := 1; l.endpoint.running.Err() == nil; width = min(width*probeGrowth, maxProbes) {
		ranks := l.endpoint.unknownRanks(l.next, width)
		if len(ranks) == 0 || l.probe(ranks) {
			return
		}
	}
}

// probe notes those of the ranks that are gone, until one answers. It reports whether one did.
func (l *lookout) probe(ranks []int) (answered bool) {
	e := l.endpoint
	ctx, cancel := context.WithCancel(e.running)
	defer cancel()
	type result struct {
		rank int
		err  error
	}
	results := make(chan result)
	for _, rank := range ranks {
		go func() { results <- result{rank, e.cfg.Probe(ctx, rank)} }()
	}
	for range ranks {
		r := <-results
		switch {
		case ctx.Err() != nil:
		case r.err != nil:
			e.noteAbsent(r.rank, r.err)
		default:
			answered = true
			l.next = r.rank
			cancel()
		}
	}
	return answered
}

// unknownRanks returns up to limit other ranks that are neither in use nor absent. It
// begins at first, and goes round.
func (e *Endpoint) unknownRanks(first, limit int) (ranks []int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := 0; i < e.cfg.Size && len(ranks) < limit; i++ {
		rank := (first + i) % e.cfg.Size
		if rank != e.cfg.Rank && e.byRank[rank].Load() == nil && !e.absent[rank] {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// noteAbsent does nothing if the rank has come into use since it was probed.
func (e *Endpoint) noteAbsent(rank int, cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.byRank[rank].Load() == nil {
		e.absent[rank] = true
		e.absence.Store(&absence{len(e.absent), e.cfg.PeerError(rank, cause)})
		e.anySource.notify()
	}
}

// forgetAbsentLocked leaves a rank that comes into use to its link.
func (e *Endpoint) forgetAbsentLocked(rank int) {
	if e.absent[rank] {
		delete(e.absent, rank)
		e.absence.Store(&absence{len(e.absent), e.absence.Load().lastErr})
	}
}
