// Package mailbox carries the first few messages between two neighbours that have no link yet.
// Each process owns one mailbox, which is an area in a region and is named in its address record.
// A sender claims a slot in it, and appends letters until the slot is full. Nothing is ever
// reused, so there is no flow control.
//
// Every holder of the area can write anything into it. The owner copies each letter once, and
// checks the copy. The package does not promise that a letter arrives: the two ends compare their
// counts when they make a link, and make one whenever they are in doubt.
package mailbox

import (
	"math"
	"sync/atomic"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/memmap"
)

const (
	// SlotSize is the room for one sender's letters, each of which has the header of a frame.
	SlotSize = 1 << 10
	// MaxLetter is the longest message that is worth a slot.
	MaxLetter = SlotSize / 2
	// MaxSlots is the most senders that one mailbox serves.
	MaxSlots = 124
)

// A mailbox starts with a random value. These are the offsets of what follows.
const (
	proofSize      = 16
	doorbellOffset = 64
	pulseOffset    = 128
	statesOffset   = 1 << 10 // one word for each slot
	pulsesOffset   = 2 << 10 // one word for each slot
	slotsOffset    = shm.PageSize
)

// A slot's state is the number of bytes in it, and these flags.
const (
	lengthMask = 1<<16 - 1
	claimed    = 1 << 16
	sealed     = 1 << 17 // the owner takes no more letters
)

// An address is the version (1 byte), the number of slots (1), the random value, the region's ID,
// and the area's ticket.
const (
	version  = 1
	proofAt  = 2
	regionAt = proofAt + proofSize
	ticketAt = regionAt + 16
)

// pages are one process's hold on a mailbox.
type pages struct {
	area  shm.Pages
	words []atomic.Uint64
	slots int
}

func sizeOf(slots int) int {
	const perPage = shm.PageSize / SlotSize
	return slotsOffset + (slots+perPage-1)/perPage*shm.PageSize
}

func newPages(area shm.Pages, slots int) pages {
	return pages{area: area, words: memmap.Words(area.Bytes()), slots: slots}
}

func (p pages) doorbell() *atomic.Uint64      { return &p.words[doorbellOffset/8] }
func (p pages) state(slot int) *atomic.Uint64 { return &p.words[statesOffset/8+slot] }
func (p pages) ownerPulse() *Pulse            { return (*Pulse)(&p.words[pulseOffset/8]) }
func (p pages) senderPulse(slot int) *Pulse   { return (*Pulse)(&p.words[pulsesOffset/8+slot]) }

func (p pages) letters(slot int) []byte {
	return p.area.Bytes()[slotsOffset+slot*SlotSize:][:SlotSize]
}

// Close gives up the pages. An error would mean damage, which the region reports to its next user.
func (p pages) Close() { _ = p.area.Close() }

// A Pulse is a shared word that one process keeps changing for as long as it runs.
type Pulse atomic.Uint64

// Farewell is the last reading of a pulse whose process has closed in good order.
const Farewell = math.MaxUint64

// Read returns the pulse's present value.
func (p *Pulse) Read() uint64 { return (*atomic.Uint64)(p).Load() }

func (p *Pulse) set(value uint64) { (*atomic.Uint64)(p).Store(value) }
