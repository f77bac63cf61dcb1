package grant

import "encoding/binary"

// This file is version 1 of the region's format, which docs/contributing/region-format.md also
// describes. Guests are upgraded one at a time, so none of it can change.
//
// Everything is a little-endian 64-bit word, and all-zero tables are valid and
// empty. The allocator neither reads nor writes reserved words.

const (
	regionVersion = 1
	regionMagic   = 0x6b636f736e6578 // "xensock", below the version's byte
	versionShift  = 56

	minRegionSize = 1 << 20
	maxRegionSize = 64 << 30

	maxGuests    = 1<<8 - 1  // slot 0 is not used
	maxProcesses = 1<<12 - 1 // likewise
	blockPages   = 512       // pages per tally

	wordSize  = 8
	pageWords = PageSize / wordSize
)

// A wordIndex is a position in the region, in words.
type wordIndex int

// The header, which has the first page.
const (
	magicAt      wordIndex = 0
	sizeAt       wordIndex = 1 // pages in the low half, their complement in the high
	idAt         wordIndex = 2 // two words
	generationAt wordIndex = 8 // counts claims
)

// The tables of fixed size.
const (
	guestWords   = 24
	processWords = 2

	guestsAt    wordIndex = pageWords
	processesAt           = guestsAt + (maxGuests+1)*guestWords
	talliesAt             = processesAt + (maxProcesses+1)*processWords
)

// A label is a run of words in a guest's slot, followed by a word that seals it.
type label struct{ offset, words wordIndex }

var (
	bootLabel = label{1, 2}
	uuidLabel = label{4, 2}
	nameLabel = label{7, 8}
)

// A processID numbers a process's slot. Zero is nobody.
type processID uint16

func guestAt(d DomainID) wordIndex    { return guestsAt + wordIndex(d)*guestWords }
func processAt(p processID) wordIndex { return processesAt + wordIndex(p)*processWords }
func tallyAt(block int) wordIndex     { return talliesAt + wordIndex(block) }

// A layout places the tables whose size depends on the region's.
type layout struct {
	size      int64
	pagesAt   wordIndex
	dataStart int64 // in bytes
	pages     int   // that can be offered
}

func layoutFor(size int64) layout {
	all := int(size / PageSize)
	pagesAt := tallyAt(ceilDiv(all, blockPages))
	overhead := ceilDiv(int(pagesAt)+all, pageWords)
	return layout{size: int64(all) * PageSize, pagesAt: pagesAt, dataStart: int64(overhead) * PageSize, pages: all - overhead}
}

func (l layout) pageAt(page int) wordIndex { return l.pagesAt + wordIndex(page) }
func (l layout) blocks() int               { return ceilDiv(l.pages, blockPages) }
func (l layout) capacity() int64           { return int64(l.pages) * PageSize }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func sizeWord(size int64) uint64 {
	pages := uint32(size / PageSize)
	return uint64(^pages)<<32 | uint64(pages)
}

// A slotState is the low two bits of a guest's or a process's word.
type slotState uint8

const (
	slotFree    slotState = 0
	slotLive    slotState = 1
	slotJoining slotState = 2 // a guest that may yet have to give way to itself
	slotDead    slotState = 2 // a process whose pages are being freed
	slotInvalid slotState = 3
)

// A guestWord is, from the lowest bit: state (2), generation (12), boot key (50).
// The generation rises each time that the slot is taken.
type guestWord uint64

// A bootKey is a hash of a boot ID, short enough to claim a slot with.
type bootKey uint64

const bootKeyBits = 50

func (w guestWord) state() slotState           { return slotState(w & 3) }
func (w guestWord) generation() uint16         { return uint16(w >> 2 & 0xfff) }
func (w guestWord) key() bootKey               { return bootKey(w >> 14) }
func (w guestWord) with(s slotState) guestWord { return w&^3 | guestWord(s) }

func (w guestWord) takenBy(key bootKey) guestWord {
	return guestWord(key)<<14 | guestWord((w.generation()+1)&0xfff)<<2 | guestWord(slotJoining)
}

// A processWord is, from the lowest bit: state (2), generation (10), domain (8),
// that guest's generation (12), view (32).
type processWord uint64

// A view is a hash of a boot ID and an inode. Processes with the same view see
// each other's file locks.
type view uint32

func (w processWord) state() slotState             { return slotState(w & 3) }
func (w processWord) domain() DomainID             { return DomainID(w >> 12 & 0xff) }
func (w processWord) view() view                   { return view(w >> 32) }
func (w processWord) with(s slotState) processWord { return w&^3 | processWord(s) }

func (w processWord) valid() bool {
	return w.state() == slotFree || w.state() != slotInvalid && w.domain() != 0
}

// belongsTo reports whether g is still the guest that the process started in.
func (w processWord) belongsTo(g guestWord) bool {
	return g.state() == slotLive && g.generation() == uint16(w>>20&0xfff)
}

func (w processWord) takenBy(d DomainID, g guestWord, v view) processWord {
	generation := (w>>2 + 1) & 0x3ff
	return processWord(v)<<32 | processWord(g.generation())<<20 | processWord(d)<<12 | generation<<2 | processWord(slotLive)
}

// A pageWord is, from the lowest bit: owner (12), reader (12), three flags, five
// zeros, generation (32). All pages of an extent have the same generation, and
// keep it when they are freed.
type pageWord uint64

const (
	pageFirst  pageWord = 1 << 24
	pageLast   pageWord = 1 << 25
	pageMapped pageWord = 1 << 26 // outlasts the reader, so a ticket works once
	pageZeros  pageWord = 0x1f << 27
)

// A role is one of a page's two holders, given as the position of its field.
type role uint8

const (
	owner  role = 0
	reader role = 12
)

func (w pageWord) holder(r role) processID { return processID(w >> r & maxProcesses) }
func (w pageWord) generation() uint32      { return uint32(w >> 32) }
func (w pageWord) free() bool              { return uint32(w) == 0 }

func (w pageWord) valid() bool {
	if w.holder(reader) != 0 {
		return w&pageZeros == 0 && w&pageMapped != 0
	}
	return w.free() || w&pageZeros == 0 && w.holder(owner) != 0
}

func (w pageWord) without(r role) pageWord {
	w &^= maxProcesses << r
	if w.holder(owner) == 0 && w.holder(reader) == 0 {
		return w >> 32 << 32
	}
	return w
}

// A tallyWord caches how many pages of a block are in use. From the lowest bit:
// the count (15), a flag that it is out of date, generation (48).
type tallyWord uint64

const tallyStale tallyWord = 1 << 15

func (w tallyWord) used() int               { return int(w & (tallyStale - 1)) }
func (w tallyWord) outdated() tallyWord     { return (w>>16+1)<<16 | tallyStale }
func (w tallyWord) counted(n int) tallyWord { return w>>16<<16 | tallyWord(n) }

// What follows lets guests with no network meet. It lies in words that the
// allocator leaves alone, so a release that does not know it can share the region.
const (
	// signsOffset is the word of a process's slot that holds a robust futex in its
	// low half, and a bell in its high half. Both are left over from an earlier
	// tenant until the process enrols.
	signsOffset wordIndex = 1

	// The header ends in a table of mailboxes, each a pageName.
	mailboxesAt  wordIndex = 128
	maxMailboxes           = pageWords - mailboxesAt

	// The words of a mailbox: its mailboxPort, and a pageName for each slot.
	mailboxPortAt  = 0
	mailboxSlotsAt = 1
)

// Drain marks lie in reserved words of the header too. A release that does not
// know them never lets go, and the drain says so.
const (
	marksAt  wordIndex = 64
	maxMarks           = mailboxesAt - marksAt
)

// A drainMark names a guest that is to leave the region, or is zero. From the
// lowest bit: 1 for a UUID or 2 for a boot (2), the UUID's digest or the boot key (62).
type drainMark uint64

func bootMark(key bootKey) drainMark { return drainMark(key)<<2 | 2 }
func (m drainMark) byUUID() bool     { return m&3 == 1 }

func uuidMark(vm [16]byte) drainMark {
	sum := digest(vm[:])
	return drainMark(binary.LittleEndian.Uint64(sum[:]))<<2 | 1
}

// A pageName is an offer of one page. From the lowest bit: the page (31), a one,
// generation (32). The page table says whether the offer is still open.
type pageName uint64

const (
	pageNamed pageName = 1 << 31
	// slotStarved fills a slot for which the listener could get no page.
	slotStarved = ^pageName(0)
)

func (e extent) name() pageName   { return pageName(e.generation)<<32 | pageNamed | pageName(e.first) }
func (n pageName) extent() extent { return extent{int(n & (pageNamed - 1)), 1, uint32(n >> 32)} }

// mailboxPort is "port", the version of the meeting (16 bits) and the port (16).
func mailboxPort(port uint16) uint64 { return uint64(port)<<48 | 1<<32 | 0x74726f70 }

// visitorLock is the byte of the file that a visitor locks while it has a guest's slot.
func visitorLock(d DomainID) int64 { return int64(guestAt(d)) * wordSize }

// portLock is the byte of the file that a port's listener locks.
func portLock(port uint16) int64 { return maxRegionSize + int64(port) }
