package lane

import (
	"sync"
	"sync/atomic"

	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/sys/memmap"
)

// An ID names a lane among those of two processes.
type ID uint32

// MaxID is the highest ID that fits on a board.
const MaxID ID = 1<<30 - 1

// An Event is what has happened to a lane.
type Event uint8

// The events. Their values are part of the protocol.
const (
	Data    Event = iota // the ring has a record, or its segment has ended
	Room                 // the ring has room
	Begun                // a segment has begun
	Changed              // the writer has retired, or the peer wants to leave
)

// An entry is one word: its number in the high 32 bits, then the ID, and the Event in
// the lowest two. Numbers start at 1, so that zeros are no entry.
const (
	numberShift = 32
	idShift     = 2
	eventMask   = 1<<idShift - 1

	// armedWord is 0 while an end polls the board. Otherwise it counts that end's requests for a wake-up.
	armedWord = 0
)

// A Board is a ring of news in each direction. A poster never waits: it overwrites the
// oldest entry, and a reader that has missed some must look at every lane. A Board is safe
// for concurrent use.
type Board struct {
	Pair             *rings.Pair
	out, in          []atomic.Uint64
	armed, peerArmed *atomic.Uint64
	requests, beats  atomic.Uint64

	posting sync.Mutex // guards the next two fields
	posted  uint32
	served  uint64 // the peer's last request for which Post has reported true

	_       [64]byte   // keeps the posters off the cache line that a spinner polls
	reading sync.Mutex // is held to change read
	read    atomic.Uint32
}

// NewBoard returns the board in a pair that has been accepted. It is armed.
func NewBoard(pair *rings.Pair) *Board {
	b := &Board{
		Pair: pair, out: memmap.Words(pair.Out.Data), in: memmap.Words(pair.In.Data),
		armed: &pair.OwnWords()[armedWord], peerArmed: &pair.PeerWords()[armedWord],
	}
	b.Arm()
	return b
}

func slot(entries []atomic.Uint64, number uint32) *atomic.Uint64 {
	return &entries[number&uint32(len(entries)-1)]
}

// Post adds an entry, and reports whether the caller must wake the peer.
func (b *Board) Post(id ID, event Event) (wake bool) {
	b.posting.Lock()
	defer b.posting.Unlock()
	if !b.Pair.MayWrite() {
		return false
	}
	b.posted++
	// Orders the entry before the look at the peer's request.
	slot(b.out, b.posted).Store(uint64(b.posted)<<numberShift | uint64(id)<<idShift | uint64(event))
	request := b.peerArmed.Load()
	if request == 0 || request == b.served {
		return false
	}
	b.served = request
	return true
}

// Arm asks for one wake-up, after the next entry. Call Read afterwards.
func (b *Board) Arm() { b.setArmed(b.requests.Add(1)) }

// Disarm spares the peer the wake-ups while the caller polls. Arm must follow.
func (b *Board) Disarm() { b.setArmed(0) }

func (b *Board) setArmed(request uint64) {
	if b.Pair.MayWrite() {
		b.armed.Store(request)
	}
}

// next returns the word in the place of the next entry, and by how much its number is
// ahead of the one expected. That is negative if the entry has not been posted.
func (b *Board) next() (entry uint64, lead int32) {
	want := b.read.Load() + 1
	entry = slot(b.in, want).Load()
	return entry, int32(uint32(entry>>numberShift) - want)
}

// HasNews reports whether Read would find anything.
func (b *Board) HasNews() bool {
	_, lead := b.next()
	return lead >= 0
}

// Read passes on the entries that have been posted, though no more than the board holds,
// and reports whether any were missed.
func (b *Board) Read(each func(ID, Event)) (missed bool) {
	b.reading.Lock()
	defer b.reading.Unlock()
	for range b.in {
		entry, lead := b.next()
		if lead < 0 {
			break
		}
		missed = missed || lead > 0
		b.read.Store(uint32(entry >> numberShift))
		each(ID(uint32(entry)>>idShift), Event(entry&eventMask))
	}
	return missed
}
