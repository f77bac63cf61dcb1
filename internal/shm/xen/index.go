package xen

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/memmap"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
)

// An index is a page that lists one process's offers to one domain. Grant refs
// and ports are small numbers that are reused at once, here and on every other
// host, so a reader looks a ticket up before it touches what the ticket names.
// The hypervisor copies the word for it: the index itself is never mapped.
type index struct {
	reader sysxen.Domain
	grant  *sysxen.Grant
	words  []atomic.Uint64 // zero, or a stamp and flags
	inUse  int
}

const (
	entrySize  = 8
	indexSlots = shm.PageSize / entrySize
)

// entryFlags are the low bits of a word in an index.
type entryFlags uint64

const (
	flagOffered  entryFlags = 1 << iota // the pages are open
	flagUnmapped                        // their owner has unmapped the pages that it joined them with

	flagBits = 0xff
)

// stamp is the part of a word that names a ticket. It is never zero.
type stamp uint64

func stampOf(ticket shm.Ticket) stamp {
	sum := sha256.Sum256(ticket)
	return stamp(binary.LittleEndian.Uint64(sum[:])&^flagBits | 1<<63)
}

// flagsIn returns the flags in a word of an index, and whether they are this stamp's.
func (s stamp) flagsIn(word uint64) (entryFlags, bool) {
	return entryFlags(word & flagBits), stamp(word&^flagBits) == s
}

// A slot is a word of one of this process's indexes.
type slot struct {
	index  *index
	number uint16
}

func (s slot) set(st stamp, flags entryFlags) {
	s.index.words[s.number].Store(uint64(st) | uint64(flags))
}

// ownIndexes are the indexes that list this process's offers.
type ownIndexes struct {
	granter *granter
	all     []*index
}

// claim returns a free slot. The caller sets or releases it before it unlocks the back end.
func (own *ownIndexes) claim(reader sysxen.Domain) (slot, error) {
	i := slices.IndexFunc(own.all, func(x *index) bool { return x.reader == reader && x.inUse < indexSlots })
	if i < 0 {
		g, err := own.granter.grant(reader, 1, sysxen.ReadOnly)
		if err != nil {
			return slot{}, err
		}
		i = len(own.all)
		own.all = append(own.all, &index{reader: reader, grant: g, words: memmap.Words(g.Mem)})
	}
	s := slot{index: own.all[i]}
	for s.index.words[s.number].Load() != 0 {
		s.number++
	}
	s.index.inUse++
	return s, nil
}

// release frees a slot, and its index with the last one.
func (own *ownIndexes) release(s slot) error {
	s.set(0, 0)
	s.index.inUse--
	if s.index.inUse > 0 {
		return nil
	}
	own.all = slices.DeleteFunc(own.all, func(x *index) bool { return x == s.index })
	return own.granter.free(s.index.grant)
}

// An entry is where a peer's ticket should be listed.
type entry struct {
	owner sysxen.Domain
	index sysxen.Ref
	slot  uint16
	stamp stamp
}

// peerIndexes reads the indexes of peers, and remembers which tickets were used.
type peerIndexes struct {
	self      sysxen.Domain
	mapper    *sysxen.Mapper
	used      map[entry]struct{}
	usedLimit int // the size at which used is next pruned
}

// markUsed keeps a ticket from being mapped again, for as long as it is listed.
func (p *peerIndexes) markUsed(e entry) {
	if len(p.used) >= p.usedLimit {
		maps.DeleteFunc(p.used, func(e entry, _ struct{}) bool { return p.withdrawn(e) })
		p.usedLimit = 2*len(p.used) + 16
	}
	p.used[e] = struct{}{}
}

// lookUp returns an entry's flags. The error wraps ErrElsewhere if the entry is
// not there, as after its owner's death.
func (p *peerIndexes) lookUp(e entry) (entryFlags, error) {
	var buf [entrySize]byte
	if err := p.mapper.Read(e.owner, e.index, e.slot*entrySize, buf[:]); err != nil {
		return 0, explainRefusal(err, p.self, e.owner)
	}
	flags, found := e.stamp.flagsIn(binary.LittleEndian.Uint64(buf[:]))
	if !found {
		return 0, noSuchOffer(p.self, e.owner)
	}
	return flags, nil
}

// checkOffered returns nil if the entry's pages are open.
func (p *peerIndexes) checkOffered(e entry) error {
	flags, err := p.lookUp(e)
	if err == nil && flags&flagOffered == 0 {
		return noSuchOffer(p.self, e.owner)
	}
	return err
}

// withdrawn reports whether the entry's pages are known to be closed.
func (p *peerIndexes) withdrawn(e entry) bool { return errors.Is(p.checkOffered(e), shm.ErrElsewhere) }

const ticketVersion = 1

// A parsedTicket travels as its head and then its refs, in little-endian order.
type parsedTicket struct {
	ticketHead
	refs []sysxen.Ref
}

type ticketHead struct {
	Version uint8
	Nonce   [16]byte // makes the stamp differ when all the numbers are reused
	Index   sysxen.Ref
	Slot    uint16
	Port    sysxen.Port
}

func newTicket(index sysxen.Ref, slot uint16, port sysxen.Port, refs []sysxen.Ref) shm.Ticket {
	head := ticketHead{Version: ticketVersion, Index: index, Slot: slot, Port: port}
	rand.Read(head.Nonce[:])
	// Append fails only for types of no fixed size.
	ticket, _ := binary.Append(nil, binary.LittleEndian, head)
	ticket, _ = binary.Append(ticket, binary.LittleEndian, refs)
	return ticket
}

func parseTicket(ticket shm.Ticket, pages int) (t parsedTicket, err error) {
	if len(ticket) > 0 && ticket[0] != ticketVersion {
		return t, fmt.Errorf("the Xen ticket has version %d, not %d (install the same xensock release on both)", ticket[0], ticketVersion)
	}
	n, err := binary.Decode(ticket, binary.LittleEndian, &t.ticketHead)
	if err != nil || len(ticket)-n != pages*binary.Size(sysxen.Ref(0)) || t.Slot >= indexSlots {
		return t, fmt.Errorf("these %d bytes are no Xen ticket for %d pages", len(ticket), pages)
	}
	t.refs = make([]sysxen.Ref, pages)
	_, err = binary.Decode(ticket[n:], binary.LittleEndian, t.refs)
	return t, err
}
