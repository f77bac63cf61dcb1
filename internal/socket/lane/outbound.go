package lane

import (
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/ringbuf"
)

// An Outbound is the sending half of a lane, for one goroutine at a time. Records may be
// written only while a segment is open.
type Outbound struct {
	ringbuf.Writer
	open, retired bool
	begun         uint64
	words
}

// IsOpen reports whether a segment has been begun and not ended.
func (o *Outbound) IsOpen() bool { return o.open }

// CanBegin reports whether the peer has finished every segment so far.
func (o *Outbound) CanBegin() bool {
	return !o.open && !o.retired && o.peer[finishedWord].Load() == o.begun
}

// Begin opens a segment that follows the given number of TCP bytes. It needs CanBegin.
func (o *Outbound) Begin(offset uint64) {
	o.open = true
	o.begun++
	o.AnnounceTCP(offset)
	o.publish(offsetWord, offset)
	// Orders the offset before the count by which the reader finds it.
	o.publish(begunWord, o.begun)
}

// End closes the segment, if one is open.
func (o *Outbound) End() {
	if !o.open {
		return
	}
	o.open = false
	o.publish(endWord, uint64(o.Position()))
	// Orders the records and their end before the count by which the reader finds it.
	o.publish(endedWord, o.begun)
}

// Retire is End, with the promise that no segment will follow.
func (o *Outbound) Retire() {
	o.End()
	o.retired = true
	o.publish(retiredWord, 1)
}

// AnnounceTCP comes before each write to TCP, with the total that this end will then have
// written. A reader that gets more than was announced knows that its pages are stale.
func (o *Outbound) AnnounceTCP(total uint64) {
	if o.guarded {
		o.publish(tcpWrittenWord, total+1)
	}
}

// AnnounceUncounted comes before writes to TCP whose bytes cannot be counted in advance.
func (o *Outbound) AnnounceUncounted() {
	if o.guarded {
		o.publish(tcpWrittenWord, 0)
	}
}

// Longest returns the length of the longest record.
func (o *Outbound) Longest() int { return rings.LongestRecord(o.Size()) }

// PeerTCPRead returns how many TCP bytes the peer says that it has read.
func (o *Outbound) PeerTCPRead() uint64 { return o.peer[tcpReadWord].Load() }
