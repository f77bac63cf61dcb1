package link

import (
	"fmt"
	"time"

	"github.com/xensock/xensock/ringbuf"
)

func (l *Link) tickInterval() time.Duration {
	if timeout := l.cfg.PeerTimeout; timeout > 0 {
		return min(timeout/8, l.traits.maxTick)
	}
	return l.traits.maxTick
}

// epoch lets all links tick together, so that an idle process wakes once for all.
var epoch = time.Now()

func (l *Link) scheduleTick() {
	interval := l.tickInterval()
	l.liveness = time.AfterFunc(interval-time.Since(epoch)%interval, l.tick)
}

// tick gives the peer's kernel something to acknowledge, and ends the link if
// that has been silent for too long.
func (l *Link) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wire.channel == nil {
		return
	}
	// Silence counts only as fast as ticks come: time for which this guest was
	// paused itself says nothing about the peer.
	l.quiet = min(l.wire.channel.Silence(), l.quiet+l.tickInterval())
	if timeout := l.cfg.PeerTimeout; timeout > 0 && l.quiet >= timeout {
		l.fail(fmt.Errorf("%w: silent for %v, so destroyed, cut off or paused (raise %s to allow longer pauses)", ErrTimeout, timeout, l.traits.timeoutName))
		return
	}
	if len(l.wire.output) == 0 {
		var written ringbuf.Position
		if l.out == Shared {
			written = l.port.Writer.Position()
		}
		l.sendNumber(framePing, uint64(written))
	}
	// A ring that could not grow may try again.
	l.allowGrowth()
	l.scheduleTick()
}

// peerDied takes the back end's word for it.
func (l *Link) peerDied(how error) {
	time.AfterFunc(l.traits.lastWords, func() { l.fail(fmt.Errorf("%w: %w", ErrPeerLost, how)) })
}

// checkRing compares the ring with the position in a ping. Without it, a ring
// whose next header was overwritten would look empty for ever, and an end whose
// request for a wake-up was would sleep for ever.
func (l *Link) checkRing(written ringbuf.Position) error {
	if l.writing.waiting.Load() {
		l.hintSender()
	}
	if l.in != Shared || l.inbox.holding {
		return nil
	}
	if l.port.Reader.Position().Before(written) {
		l.hintReceiver()
	}
	return l.port.Reader.Check(written)
}
