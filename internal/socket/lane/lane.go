// Package lane is the shared memory of sockets. A [Lane] is the short cut that one TCP
// connection takes, and a [Board] is where two processes post the news of all their lanes.
// Nothing here waits or makes a system call, and nothing that the peer writes is trusted.
//
// Each direction of a connection is a stream of TCP bytes into which *segments* are
// inserted. A segment is a run of records in the lane's ring. It belongs after so many
// TCP bytes, which is its *offset*:
//
//	TCP:   0 1 2 3           4 5 6        7 8
//	ring:          a b c d e       f g h
//	               offset 4        offset 7
//
// A ring holds one segment at a time. The writer publishes a segment's offset before it
// writes any later TCP byte, and its end likewise. So a reader that looks at the lane
// after each read from TCP always knows which of those bytes come after a segment.
//
// That fails if the lane's pages have been replaced. So the reader of a guarded lane verifies
// the pages after it has looked at them, and the writer announces its TCP bytes there.
package lane

import (
	"github.com/xensock/xensock/internal/link/rings"
)

// The words that each end publishes, by their index in rings.Pair.OwnWords.
const (
	begunWord    = iota // how many segments this end has begun
	offsetWord          // the offset of the last of them
	endedWord           // how many it has ended
	endWord             // the ring position at which the last of them ended
	retiredWord         // 1 once it will begin no more
	causeWord           // the Cause for which it wants to leave the lane
	releasedWord        // 1 once it no longer touches the lane
	finishedWord        // how many of the peer's segments it has read to their end

	tcpReadWord = 16 // how many TCP bytes it has read; it changes often, so it stands apart
	// tcpWrittenWord is, in a guarded lane, 1 more than the TCP bytes that it may have written
	// so far. It is 0 while that number is unknown.
	tcpWrittenWord = 17
)

// A Cause is why an end wants a connection to leave its lane. Its values are part of the protocol.
type Cause uint64

// The causes.
const (
	Wanted   Cause = iota // it does not
	Closed                // the connection is closed or broken
	Idle                  // the connection has carried nothing for a while
	Drained               // one of the guests is drained
	Unlinked              // the link between the two processes has ended
	Exported              // the program has taken the connection's descriptor
)

// A Lane is one end's view of a pair of rings.
type Lane struct {
	In  Inbound
	Out Outbound

	Pair *rings.Pair
	words
}

// New returns the lane in a pair that has been accepted, and is new or cleared.
func New(pair *rings.Pair) (*Lane, error) {
	l := &Lane{Pair: pair, words: newWords(pair)}
	l.In.words = l.words
	l.Out.words = l.words
	if err := pair.InitReader(&l.In.Reader); err != nil {
		return nil, err
	}
	if err := pair.InitWriter(&l.Out.Writer); err != nil {
		return nil, err
	}
	return l, l.Out.Verify()
}

// Abandon closes a pair that this end has offered and will never write to. The peer may
// have mapped it, and be waiting to hear that.
func Abandon(pair *rings.Pair) {
	if pair.MayWrite() {
		pair.OwnWords()[retiredWord].Store(1)
	}
	pair.Close()
}

// Leave asks the peer to retire its writer. Only the first cause counts.
func (l *Lane) Leave(cause Cause) {
	if l.Pair.MayWrite() {
		l.own[causeWord].CompareAndSwap(uint64(Wanted), uint64(cause))
	}
}

// PeerCause returns what the peer has given to Leave.
func (l *Lane) PeerCause() Cause { return Cause(l.peer[causeWord].Load()) }

// Release tells the peer that this end is done with the lane.
func (l *Lane) Release() { l.publish(releasedWord, 1) }

// PeerReleased reports whether the peer has called Release.
func (l *Lane) PeerReleased() bool { return l.peer[releasedWord].Load() != 0 }
