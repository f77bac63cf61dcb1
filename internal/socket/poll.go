package socket

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/socket/lane"
)

const (
	// While wake-ups do not arrive, the board and the lanes are polled. The pause is at first
	// the shortest of these times, and doubles up to the longest.
	shortestPoll, longestPoll = time.Millisecond, 100 * time.Millisecond
	// pulseTicks is for how many ticks a peer must have had no pulse to count as gone.
	pulseTicks = 3
)

// A poller stands in for a peer's wake-ups. It is for a holder of the link.
type poller struct {
	link  *link
	pause time.Duration
	// slept is its clock, which leaves out any time for which this process was stopped.
	slept     time.Duration
	lastNews  time.Duration
	nextCheck time.Duration
}

// wait sleeps for one pause or until ctx ends, and reads the board. It reports whether the lanes are due for a
// check, which costs system calls and so does not become more frequent when there is news.
func (p *poller) wait(ctx context.Context) (checkDue bool) {
	p.pause = min(max(2*p.pause, shortestPoll), longestPoll)
	syncx.Sleep(ctx, p.pause)
	p.slept += p.pause
	if p.link.news.board.Load() != nil && p.link.ReadNews() {
		p.pause = 0
		p.lastNews = p.slept
	}
	if p.slept < p.nextCheck {
		return false
	}
	p.nextCheck = p.slept + min(p.slept, longestPoll)
	return true
}

// pollWhileBroken runs until ctx ends. It ends a link that is not worth waiting for any longer.
func (l *link) pollWhileBroken(ctx context.Context, broken error) {
	p := poller{link: l}
	for {
		checkDue := p.wait(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case p.slept >= restoreLimit:
			l.lose(fmt.Errorf("%w, and it has not been restored within %v", broken, restoreLimit))
		case checkDue && !l.isNeeded():
			l.lose(broken)
		}
	}
}

// windDown polls a link that has ended, until all lanes have been given up. A lane stays as
// long as the peer may write to it, which a peer that is stopped can draw out.
func (l *link) windDown() {
	l.redials.close()
	l.mu.Lock()
	unused := l.spares.takeAll()
	l.mu.Unlock()
	unused.close()
	p := poller{link: l}
	for checkDue := true; l.isBusy(); checkDue = p.wait(context.Background()) {
		if checkDue {
			l.checkLanes()
		}
	}
}

func (l *link) isBusy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.lanes) > 0 || len(l.joins) > 0
}

// isNeeded reports whether the link has a lane or a join whose connection the peer still has
// open. A process that dies closes them all, so its links end without waiting for it.
func (l *link) isNeeded() bool {
	needed := l.checkLanes()
	for _, c := range l.joining() {
		needed = needed || !c.poll().PeerClosed
	}
	return needed
}

// checkLanes leaves the lanes whose peer may be dead, and makes every connection look at
// its lanes. It reports whether any lane is still wanted.
func (l *link) checkLanes() (wanted bool) {
	for _, s := range l.allLanes() {
		if !addUnlessZero(&s.holders) {
			continue
		}
		if !s.leaving() && (s.peerMayBeDead() || s.isReplaced()) {
			s.leave(lane.Unlinked)
		}
		wanted = !s.leaving() || wanted
		s.hearAll()
		s.letGo()
	}
	return wanted
}

// addUnlessZero adds a holder, unless the last one has let go.
func addUnlessZero(holders *atomic.Int32) bool {
	for n := holders.Load(); n > 0; n = holders.Load() {
		if holders.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// peerMayBeDead is for a holder of a lane whose link has no stream. A FIN may come from a
// death or from CloseWrite. Most connections can leave it to TCP to tell which, but a fixed
// one cannot go on there.
func (s *shortcut) peerMayBeDead() bool {
	tcp := s.conn.poll()
	if !tcp.PeerClosed {
		return false
	}
	halfClosed := !tcp.Broken && (s.In.Retired() || s.conn.is(readClosed))
	return !s.fixed || !halfClosed || s.link.news.stillTicks.Load() >= pulseTicks
}

// isReplaced reports whether both writers have left a lane for one on another link. Unread
// bytes would otherwise keep its link polling. The caller is a holder.
func (s *shortcut) isReplaced() bool {
	newest := s.conn.lane()
	return newest != nil && newest.link != s.link && s.link.isLost() && s.In.Retired()
}

// tickNews shows the peer that this process is alive, and looks for the same sign. It also
// notices a stream that swallows wake-ups, well before the kernel gives that up.
func (l *link) tickNews() {
	board := l.news.board.Load()
	if board == nil || !addUnlessZero(&l.holders) {
		return
	}
	defer l.letGo()
	board.Beat()
	pulse := board.PeerPulse()
	l.news.stillTicks.Add(1)
	if pulse != l.news.lastPulse {
		l.news.lastPulse = pulse
		l.news.stillTicks.Store(0)
	}
	mayBeLost := !l.peer.SameKernel && board.Pair.Events == nil && board.HasNews() && !l.news.polling.Load()
	if mayBeLost && l.news.doubting.CompareAndSwap(false, true) {
		l.holders.Add(1)
		go l.pollUntilWoken(l.wire.wakes.Load())
	}
	l.woken()
}

// pollUntilWoken takes over a hold of the link. It polls until a wake-up gets through, or
// there has been no news for a tick.
func (l *link) pollUntilWoken(wakes uint64) {
	defer l.letGo()
	defer l.news.doubting.Store(false)
	p := poller{link: l}
	for l.wire.wakes.Load() == wakes && l.ctx.Err() == nil && p.slept-p.lastNews < tick {
		p.wait(l.ctx)
	}
}
