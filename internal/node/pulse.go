package node

import (
	"errors"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/mailbox"
)

const (
	// pulseInterval is the time between two beats of a node's pulse, and two looks at the others.
	pulseInterval = time.Second
	// maxMissedBeats is how many looks in a row must find a pulse unchanged before its process is called.
	maxMissedBeats = 2
	// A drain waits for the correspondents' links for so many ticks, at this interval.
	maxDrainTicks = 60
	drainInterval = 50 * time.Millisecond
)

// A correspondent is a peer that has sent or received letters, and whose link has no path yet.
type correspondent struct {
	slot   *mailbox.Slot // nil until this node posts to the peer
	pulse  *mailbox.Pulse
	last   uint64 // the pulse at the last look
	missed int
}

// look reports whether the peer has closed, and else whether only a link can tell how it is.
func (c *correspondent) look() (closed, inDoubt bool) {
	// A peer that closes says so before it seals its mailbox, so this is read first.
	inDoubt = c.slot != nil && !c.slot.Intact()
	now := c.pulse.Read()
	c.missed++
	if now != c.last {
		c.last = now
		c.missed = 0
	}
	return now == mailbox.Farewell, inDoubt || c.missed >= maxMissedBeats
}

func (o *postOffice) tick() { endOrConnect(o.inspect()) }

// inspect beats, looks at all correspondents, and sets the timer for the next time.
func (o *postOffice) inspect() (closed, inDoubt []*Peer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.box == nil {
		return nil, nil
	}
	if o.drainedTicks > 0 || o.box.Health() != nil {
		return o.drainLocked()
	}
	o.beats++
	o.beatLocked(o.beats)
	// This makes up for a doorbell that was overwritten, and finds senders while the rank computes.
	o.collectLocked()
	for p, c := range o.correspondents {
		hasClosed, isInDoubt := c.look()
		if hasClosed {
			closed = append(closed, p)
		} else if isInDoubt {
			inDoubt = append(inDoubt, p)
		}
	}
	o.timer.Reset(pulseInterval)
	return closed, inDoubt
}

// drainLocked keeps the mailboxes while their correspondents are being called. Until a link has
// its connection, only a pulse can say that one end has closed.
func (o *postOffice) drainLocked() (closed, stranded []*Peer) {
	o.drainedTicks++
	closed, stranded = o.sealLocked()
	if len(stranded) == 0 || o.isLostLocked() || o.drainedTicks > maxDrainTicks {
		o.withdrawLocked()
	} else {
		o.timer.Reset(drainInterval)
	}
	return closed, stranded
}

func (o *postOffice) beatLocked(value uint64) {
	o.box.Beat(value)
	for _, c := range o.correspondents {
		if c.slot != nil {
			c.slot.Beat(value)
		}
	}
}

// isLostLocked reports whether the mailboxes' pages may be another process's by now.
func (o *postOffice) isLostLocked() bool { return errors.Is(o.box.Health(), grant.ErrLost) }

// giveUp is GiveUp for a peer that cannot be called. That is no failure if the peer has said
// in a mailbox that it has closed.
func (p *Peer) giveUp(cause error) {
	if p.node.post != nil && p.node.post.hasClosed(p) {
		cause = link.ErrClosed
	}
	p.GiveUp(cause)
}

func (o *postOffice) hasClosed(p *Peer) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := o.correspondents[p]
	return c != nil && c.pulse.Read() == mailbox.Farewell
}
