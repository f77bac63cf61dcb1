// Package scribble is a peer for tests, which overwrites a region while it is in use.
package scribble

import (
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/testkit"
)

// Where things are in a region of this size, in words: see docs/contributing/region-format.md.
const (
	regionSize = 1 << 20
	pageWords  = grant.PageSize / wordSize
	lineWords  = 8

	marksAt, mailboxesAt, guestsAt = 64, 128, pageWords
	processesAt                    = guestsAt + 256*24
	talliesAt                      = processesAt + 4096*2
	pageTableAt                    = talliesAt + 1
	dataAt                         = 30 * pageWords
)

// A Scribbler is a guest that has a region mapped, and writes nonsense into it.
type Scribbler struct {
	Path   string
	random *rand.Rand
	words  []atomic.Uint64
	known  []uint64 // the page table, when Fresh last looked
}

// New makes the region.
func New(t testing.TB, random *rand.Rand) *Scribbler {
	s := &Scribbler{Path: testkit.RegionFile(t, regionSize), random: random, known: make([]uint64, (regionSize/wordSize-dataAt)/pageWords)}
	if total := testkit.Must(grant.InspectRegion(s.Path)).Space.Total; total != int64(len(s.known))*grant.PageSize {
		t.Fatalf("the region has %d bytes of pages, and so another layout", total)
	}
	file := testkit.Must(os.OpenFile(s.Path, os.O_RDWR, 0))
	defer file.Close()
	mem := testkit.Must(unix.Mmap(int(file.Fd()), 0, regionSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	t.Cleanup(func() { _ = unix.Munmap(mem) })
	s.words = wordsOf(mem)
	return s
}

// An Area is some runs of words, each as likely to be hit as the others.
type Area [][]atomic.Uint64

// Tables are the header and the allocator's tables, above all the entries in use.
func (s *Scribbler) Tables() Area {
	w := s.words
	return Area{w[:16], w[marksAt:][:8], w[mailboxesAt:][:8], w[guestsAt:][:72], w[processesAt:][:16], w[talliesAt:][:16], w[talliesAt:][:64], w[:dataAt]}
}

// Fresh are the pages that have been offered since the last call.
func (s *Scribbler) Fresh() (a Area) {
	for page, before := range s.known {
		now := s.words[pageTableAt+page].Load()
		s.known[page] = now
		if uint32(now) != 0 && now>>32 != before>>32 {
			a = append(a, s.words[dataAt+page*pageWords:][:pageWords])
		}
	}
	return a
}

// Anything overwrites a few words of an area. It prefers those that mean
// something: the first of a cache line, and any that is not zero.
func (s *Scribbler) Anything(a Area) {
	words := a[s.random.IntN(len(a))]
	at := s.random.IntN(len(words))
	switch s.random.IntN(3) {
	case 1:
		at -= at % lineWords
	case 2:
		for at -= at % lineWords; at > 0 && words[at].Load() == 0; {
			at -= lineWords
		}
	}
	for i := at; i < min(at+[]int{1, 1, 1, 2, 24}[s.random.IntN(5)], len(words)); i++ {
		old := words[i].Load()
		words[i].Store([]uint64{0, 1<<64 - 1, s.random.Uint64(), old ^ 1<<s.random.IntN(64), old ^ s.random.Uint64()>>24}[s.random.IntN(5)])
	}
}

// Header makes nonsense of a record's header, if it finds one, where rings are one
// page long. It leaves all payload alone.
func (s *Scribbler) Header(a Area) {
	words, slot := a[s.random.IntN(len(a))], s.random.IntN(pageWords/lineWords)
	// The stamp names the slot, the flags are few, and the length is less than half a page.
	word := &words[slot*lineWords]
	if old := word.Load(); old>>63 == 1 && int(old>>40&63) == slot && old&0xf8_00ff_f800 == 0 {
		length, flags, stamp := 11+s.random.IntN(13), 35+s.random.IntN(5), 40+s.random.IntN(6)
		word.CompareAndSwap(old, old^1<<[]int{length, flags, stamp}[s.random.IntN(3)])
	}
}

// Ruin leaves damage that no user of the region can miss.
func (s *Scribbler) Ruin() { s.words[0].Store(s.random.Uint64()) }

// During scribbles on an area for as long as traffic runs, at a pace that the seed
// chooses. It fails the test if this process meanwhile allocates a large object.
func (s *Scribbler) During(t testing.TB, how func(Area), a Area, traffic func()) {
	before, stop := largeObjects(), make(chan struct{})
	var scribbler sync.WaitGroup
	defer scribbler.Wait()
	defer close(stop)
	scribbler.Go(func() {
		for burst := 1 << s.random.IntN(6); ; {
			select {
			case <-stop:
				return
			case <-time.After(time.Millisecond):
				for range burst {
					how(a)
				}
			}
		}
	})
	traffic()
	if largeObjects() > before {
		t.Error("an object of several times the region's size was allocated")
	}
}

// largeObjects counts those so far, which are too large for the profile's sampling to miss.
func largeObjects() (n int64) {
	runtime.GC()
	var records []runtime.MemProfileRecord
	count, whole := 0, false
	for ; !whole; count, whole = runtime.MemProfile(records, true) {
		records = slices.Grow(records, count+50)[:count+50]
	}
	for _, r := range records[:count] {
		if r.AllocBytes >= r.AllocObjects*4*regionSize {
			n += r.AllocObjects
		}
	}
	return n
}
