package compat

import (
	"crypto/sha256"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

const (
	guestSlots, processSlots, tallies = 0x1000, 0xd000, 0x1d000

	ownerAt, readerAt             = 0, 12
	firstBit, lastBit, everMapped = 1 << 24, 1 << 25, 1 << 26
)

// A region is a seat in a region file. It never sweeps, and is the first to
// join, so it has no rival for a slot.
type region struct {
	t           *testing.T
	mem         []byte
	table, data int // offsets of the page words and the pages
}

const (
	ownDomain, ownProcess = 1, 1
	regionID              = "0123456789abcdef"
)

func hash(b []byte) uint64 {
	sum := sha256.Sum256(b)
	return le.Uint64(sum[:])
}

// formatRegion makes a region file with a fixed ID, and joins it.
func formatRegion(t *testing.T) (r *region, path string) {
	const n = 2048
	path = RegionFile(t, n*pageSize)
	file := Must(os.OpenFile(path, os.O_RDWR, 0))
	r = &region{t: t, mem: Must(unix.Mmap(int(file.Fd()), 0, n*pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))}
	t.Cleanup(func() { Check(t, unix.Munmap(r.mem), file.Close()) })
	copy(r.mem, slices.Concat([]byte("xensock\x01"), le.AppendUint32(le.AppendUint32(nil, n), ^uint32(n)), []byte(regionID)))
	r.table = tallies + 8*((n+511)/512)
	r.data = (r.table + 8*n + pageSize - 1) / pageSize * pageSize

	const live, generation, slot = 1, 1, processSlots + 16*ownProcess
	boot := bootID()
	word(r.mem, guestSlots+24*8*ownDomain).Store(live | generation<<2 | hash(boot[:])<<14)
	var stat unix.Stat_t
	Check(t, unix.Fstat(int(file.Fd()), &stat), unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: slot, Len: 1}))
	view := hash(le.AppendUint64(le.AppendUint64(boot[:], stat.Dev), stat.Ino))
	word(r.mem, slot).Store(live | generation<<2 | ownDomain<<12 | generation<<20 | view<<32)
	return r, path
}

func (r *region) identity() identity { return identity{2, [16]byte(r.mem[16:]), ownDomain} }

func (r *region) page(i int) *atomic.Uint64 { return word(r.mem, r.table+8*i) }

func change(w *atomic.Uint64, to func(uint64) uint64) {
	for old := w.Load(); !w.CompareAndSwap(old, to(old)); old = w.Load() {
	}
}

func (r *region) outdate(first, count int) {
	for block := first / 512; block <= (first+count-1)/512; block++ {
		change(word(r.mem, tallies+8*block), func(w uint64) uint64 { return (w>>16+1)<<16 | 1<<15 })
	}
}

// ends returns the bits that mark page i of an offer.
func ends(i, count int) (bits uint64) {
	if i == 0 {
		bits |= firstBit
	}
	if i == count-1 {
		bits |= lastBit
	}
	return bits
}

func (r *region) offer(length int) (pages, []byte) {
	count := length / pageSize
	for first := 0; ; first++ {
		generation, taken := uint32(word(r.mem, 64).Add(1)), 0
		for ; taken < count; taken++ {
			page := r.page(first + taken)
			if old := page.Load(); uint32(old) != 0 || !page.CompareAndSwap(old, uint64(generation)<<32|ends(taken, count)|ownProcess<<ownerAt) {
				break
			}
		}
		own := r.hold(first, taken, ownerAt)
		if taken == count {
			clear(own.mem)
			return own, append(le.AppendUint32(le.AppendUint32(nil, uint32(first)), generation), regionID...)
		}
		own.letGo()
	}
}

func (r *region) mapOffer(ticket []byte, length int) pages {
	first, generation, count := int(le.Uint32(ticket)), le.Uint32(ticket[4:]), length/pageSize
	owner := r.page(first).Load() % (1 << 12)
	for i := range count {
		offered := uint64(generation)<<32 | ends(i, count) | owner
		if string(ticket[8:]) != regionID || !r.page(first+i).CompareAndSwap(offered, offered|everMapped|ownProcess<<readerAt) {
			r.t.Fatalf("page %d of ticket %x has the word %#x", i, ticket, r.page(first+i).Load())
		}
	}
	return r.hold(first, count, readerAt)
}

func (r *region) hold(first, count, holder int) pages {
	r.outdate(first, count)
	return pages{r.mem[r.data+first*pageSize:][:count*pageSize], func() {
		for i := range count {
			change(r.page(first+i), func(w uint64) uint64 {
				w &^= 0xfff << holder
				if w%(1<<24) == 0 {
					return w >> 32 << 32
				}
				return w
			})
		}
		r.outdate(first, count)
	}}
}
