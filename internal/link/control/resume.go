package control

import (
	"context"
	"fmt"

	"github.com/xensock/xensock/internal/link/frame"
)

// A Serial numbers the channels of one Conn, from 1. The link's leader gives them out.
type Serial uint64

// A phase is how far the channel with the latest serial has come.
//
//	         Choose or Follow          Resume           no sign of the peer
//	broken --------------------> claimed ----> trusted <-------------------> doubted
//	   ^                            |             |       a sign again          |
//	   +----------------------------+-------------+-----------------------------+
//	         Abandon, or the channel ends
//
// A claim with a later serial may come in any phase.
type phase uint8

const (
	broken  phase = iota // there is no channel
	claimed              // the two ends are swapping their counts
	trusted
	doubted // it stays in use while a new one is dialled
)

// A tenure is the state of a Conn's latest channel.
type tenure struct {
	serial Serial
	phase  phase
	cause  error // why the last channel broke
	// stopRepair ends the Handler's Repair. It is nil unless that is under way.
	stopRepair context.CancelFunc
	// replays counts the channels in a row on which a replay has begun at replayFrom.
	replays    int
	replayFrom uint64
}

// noteReplay is called for each channel that begins with bytes to send, or fails to begin.
func (t *tenure) noteReplay(from uint64) {
	if from != t.replayFrom {
		t.replays = 0
	}
	t.replayFrom = from
	t.replays++
}

// futile reports whether new channels keep failing to carry the same bytes.
func (t *tenure) futile(acknowledged uint64) bool {
	return t.replays > 2 && acknowledged == t.replayFrom
}

func (t *tenure) attached() bool { return t.phase == trusted || t.phase == doubted }

// lost returns the latest serial that this end has given up.
func (t *tenure) lost() Serial {
	if t.phase == broken || t.phase == doubted {
		return t.serial
	}
	return t.serial - 1
}

// beginRepair replaces a repair that is under way. That one may be pausing, and the peer's
// death must show at once.
func (t *tenure) beginRepair(handler Handler) {
	t.endRepair()
	ctx, cancel := context.WithCancel(context.Background())
	t.stopRepair = cancel
	handler.Repair(ctx)
}

func (t *tenure) endRepair() {
	if t.stopRepair != nil {
		t.stopRepair()
		t.stopRepair = nil
	}
}

// A Claim reserves a Conn for a new channel, and Resume or Abandon must follow it. The old
// channel is gone by then. Each end tells the other its Received, and sends again from there.
// The zero Claim means that the Conn has no use for the channel.
type Claim struct {
	Serial Serial
	// Received counts the bytes that have come on all earlier channels.
	Received uint64
}

// Lost returns the latest serial that this end has given up, or 0.
func (c *Conn) Lost() Serial {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tenure.lost()
}

// Choose is the leader's claim. It succeeds if either end has given up the latest channel.
// So of two connections that the ends dial at once, it keeps only the first.
func (c *Conn) Choose(peerLost Serial) Claim {
	return c.claim(func() (Serial, bool) {
		return c.tenure.serial + 1, max(c.tenure.lost(), peerLost) >= c.tenure.serial
	})
}

// Follow is the other end's claim. It succeeds unless a later choice has overtaken this one.
func (c *Conn) Follow(chosen Serial) Claim {
	return c.claim(func() (Serial, bool) { return chosen, chosen > c.tenure.serial })
}

// claim calls next with the mutex held.
func (c *Conn) claim(next func() (serial Serial, wanted bool)) Claim {
	c.mu.Lock()
	serial, wanted := next()
	if !wanted || c.readClosed {
		c.mu.Unlock()
		return Claim{}
	}
	c.tenure.serial = serial
	c.tenure.phase = claimed
	c.unwatchLocked()
	c.mu.Unlock()

	// The count is final only once C has left the old socket.
	c.ReclaimIn()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.holdsLocked(serial) {
		return Claim{}
	}
	// C may have left whole frames for Go, and they count as received.
	if err := c.parseLocked(); err != nil {
		c.closeReadLocked()
		c.handler.Fail(err)
		return Claim{}
	}
	c.dropChannelLocked()
	return Claim{serial, c.lease.Read.Load()}
}

func (c *Conn) holdsLocked(serial Serial) bool {
	return c.tenure.serial == serial && c.tenure.phase == claimed && !c.readClosed
}

// dropChannelLocked closes the channel, which C must have stopped reading.
func (c *Conn) dropChannelLocked() {
	c.reclaimOutLocked()
	if c.channel == nil {
		return
	}
	if epoll, ok := c.channel.(epollChannel); ok {
		epoll.resetOnClose()
	}
	c.channel.Close()
	c.channel = nil
}

// Resume takes over the channel for a claim, and sends on it all that follows the bytes
// which the peer has received.
func (c *Conn) Resume(claim Claim, channel Channel, peerReceived uint64) {
	if !c.resume(claim, channel, peerReceived) {
		channel.Close()
	}
}

func (c *Conn) resume(claim Claim, channel Channel, peerReceived uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.holdsLocked(claim.Serial) {
		return false
	}
	acknowledged := c.lease.Acknowledged.Load()
	if peerReceived < acknowledged || peerReceived > c.log.end() {
		c.handler.Fail(frame.Errorf("it has %d bytes, after it acknowledged %d of %d (a guest that is reverted to a snapshot cannot rejoin its job)", peerReceived, acknowledged, c.log.end()))
		return false
	}
	c.lease.Acknowledged.Store(peerReceived)
	c.log.unsent = c.log.end() - peerReceived
	if c.log.unsent > 0 {
		c.tenure.noteReplay(peerReceived)
	}
	c.channel = channel
	c.lag.Store(int64(channel.Lag()))
	if epoll, ok := channel.(epollChannel); ok {
		epoll.neverTimeOut()
		c.lease.Socket.Store(uint32(epoll.socket))
	}
	c.tenure.phase = trusted
	c.tenure.endRepair()
	c.flushLocked()
	if c.log.unsent > 0 {
		c.watchLocked()
	}
	return true
}

// Abandon gives up a claim whose connection has failed.
func (c *Conn) Abandon(claim Claim, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.holdsLocked(claim.Serial) {
		return
	}
	c.tenure.phase = broken
	c.tenure.cause = connectionEnded(cause)
	c.tenure.noteReplay(c.lease.Acknowledged.Load())
	c.tenure.beginRepair(c.handler)
}

// breakLocked deals with the end of the channel. It returns the cause if that is final.
func (c *Conn) breakLocked(cause error) error {
	if !c.resumable() {
		return cause
	}
	c.tenure.phase = broken
	c.tenure.cause = cause
	c.dropChannelLocked()
	c.tenure.beginRepair(c.handler)
	c.handler.Writable()
	return nil
}

// setDoubt says whether the channel seems to have stopped carrying bytes.
func (c *Conn) setDoubt(doubt bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.resumable() || c.readClosed:
	case doubt && c.tenure.phase == trusted:
		c.tenure.phase = doubted
		c.tenure.beginRepair(c.handler)
	case !doubt && c.tenure.phase == doubted:
		c.tenure.phase = trusted
		c.tenure.endRepair()
	}
}

// A Trouble is how sure it is that the latest channel will bring nothing more.
type Trouble uint8

// The troubles.
const (
	NoTrouble Trouble = iota // the Conn has a sound channel, or is getting one
	Quiet                    // the peer says nothing, but it may only be stopped
	Stalled                  // packets vanish, or this end waits only for the peer's last word
	Broken
)

// Trouble returns the state of the channel, with an error that describes it.
func (c *Conn) Trouble() (Trouble, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tenure.phase == broken {
		return Broken, c.tenure.cause
	} else if c.tenure.phase != doubted {
		return NoTrouble, nil
	}
	silent := fmt.Errorf("%w: its connection has fallen silent", ErrPeerLost)
	if c.writeClosed || c.stalledLocked() {
		return Stalled, silent
	}
	return Quiet, silent
}

func (c *Conn) stalledLocked() bool {
	epoll, ok := c.channel.(epollChannel)
	return ok && epoll.stalled()
}
