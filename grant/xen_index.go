package grant

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/xensock/xensock/internal/sys/xen"
)

// A xenIndex is a page that lists one process's offers to one domain. Grant refs
// and ports are small numbers that are reused at once, here and on every other
// host, so a reader looks a ticket up before it touches what the ticket names.
// The hypervisor copies the word for it: the index itself is never mapped.
type xenIndex struct {
	reader xen.Domain
	grant  *xen.Grant
	words  []atomic.Uint64 // zero, or a stamp and flags
	inUse  int
}

const xenSlots = PageSize / wordSize

// xenFlags are the low bits of a word in an index.
type xenFlags uint64

const (
	xenOffered  xenFlags = 1 << iota // the pages are open
	xenUnmapped                      // their owner has unmapped the pages that it joined them with

	xenFlagBits = 0xff
)

// xenStamp is the part of a word that names a ticket. It is never zero.
type xenStamp uint64

func stampOf(ticket Ticket) xenStamp {
	sum := digest(ticket)
	return xenStamp(binary.LittleEndian.Uint64(sum[:])&^xenFlagBits | 1<<63)
}

// flagsIn returns the flags in a word of an index, and whether they are this stamp's.
func (s xenStamp) flagsIn(word uint64) (xenFlags, bool) {
	return xenFlags(word & xenFlagBits), xenStamp(word&^xenFlagBits) == s
}

// A xenSlot is a word of one of this process's indexes.
type xenSlot struct {
	index  *xenIndex
	number uint16
}

func (s xenSlot) set(stamp xenStamp, flags xenFlags) {
	s.index.words[s.number].Store(uint64(stamp) | uint64(flags))
}

// claimSlot returns a slot that must be set or released before b.mu is.
func (b *xenBackend) claimSlot(reader xen.Domain) (xenSlot, error) {
	i := slices.IndexFunc(b.indexes, func(x *xenIndex) bool { return x.reader == reader && x.inUse < xenSlots })
	if i < 0 {
		g, err := b.grant(reader, 1)
		if err != nil {
			return xenSlot{}, err
		}
		i = len(b.indexes)
		b.indexes = append(b.indexes, &xenIndex{reader: reader, grant: g, words: wordsOf(g.Mem)})
	}
	s := xenSlot{index: b.indexes[i]}
	for s.index.words[s.number].Load() != 0 {
		s.number++
	}
	s.index.inUse++
	return s, nil
}

// releaseSlot needs b.mu.
func (b *xenBackend) releaseSlot(s xenSlot) error {
	s.set(0, 0)
	s.index.inUse--
	if s.index.inUse > 0 {
		return nil
	}
	b.indexes = slices.DeleteFunc(b.indexes, func(x *xenIndex) bool { return x == s.index })
	return b.free(s.index.grant)
}

// A xenEntry is where a peer's ticket should be listed.
type xenEntry struct {
	owner xen.Domain
	index xen.Ref
	slot  uint16
	stamp xenStamp
}

// lookUp returns an entry's flags. The error wraps ErrElsewhere if the entry is
// not there, as after its owner's death. It needs b.mu.
func (b *xenBackend) lookUp(e xenEntry) (xenFlags, error) {
	var buf [wordSize]byte
	if err := b.mapper.Read(e.owner, e.index, e.slot*wordSize, buf[:]); err != nil {
		return 0, xenRefusal(err, b.self, e.owner)
	}
	flags, found := e.stamp.flagsIn(binary.LittleEndian.Uint64(buf[:]))
	if !found {
		return 0, xenNoSuchOffer(b.self, e.owner)
	}
	return flags, nil
}

// checkOffered returns nil if the entry's pages are open. It needs b.mu.
func (b *xenBackend) checkOffered(e xenEntry) error {
	flags, err := b.lookUp(e)
	if err == nil && flags&xenOffered == 0 {
		return xenNoSuchOffer(b.self, e.owner)
	}
	return err
}

// withdrawn reports whether the entry's pages are known to be closed. It needs b.mu.
func (b *xenBackend) withdrawn(e xenEntry) bool { return errors.Is(b.checkOffered(e), ErrElsewhere) }
