// Package scribble is a peer for tests, which overwrites a region while it is in use.
package scribble

import (
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/fuzzkit"
	. "github.com/xensock/xensock/internal/testkit"
)

const regionSize = 1 << 20

// A Scribbler is a guest that has a region mapped, and writes nonsense into it.
type Scribbler struct {
	Path   string
	random *rand.Rand
	mem    []byte
	tables int // the bytes before the first page that can be offered
}

// New makes the region.
func New(t testing.TB, random *rand.Rand) *Scribbler {
	s := &Scribbler{Path: RegionFile(t, regionSize), random: random}
	s.tables = regionSize - int(Must(grant.InspectRegion(s.Path)).Space.Total)
	file := Must(os.OpenFile(s.Path, os.O_RDWR, 0))
	defer file.Close()
	s.mem = Must(unix.Mmap(int(file.Fd()), 0, regionSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	t.Cleanup(func() { _ = unix.Munmap(s.mem) })
	return s
}

// An Area is a run of words in the region.
type Area struct{ first, end int }

// Tables are the header and the allocator's tables.
func (s *Scribbler) Tables() Area { return Area{0, s.tables / wordSize} }

// Pages are those in use now, as long as none has been given back: the allocator
// takes the lowest.
func (s *Scribbler) Pages() Area {
	space := Must(grant.ObserveRegion(s.Path)).Space
	return Area{s.tables / wordSize, (s.tables + int(space.Total-space.Free)) / wordSize}
}

// Scribble overwrites a few words of an area. It prefers those that mean
// something: the first of a cache line, and any that is not zero.
func (s *Scribbler) Scribble(a Area) {
	words := wordsOf(s.mem)[a.first:a.end]
	at := s.random.IntN(len(words))
	switch s.random.IntN(4) {
	case 0:
	case 1:
		at &^= 7
	default:
		for step := []int{1, 8}[s.random.IntN(2)]; at+step < len(words) && words[at].Load() == 0; {
			at = (at + step) &^ (step - 1)
		}
	}
	for i := at; i < min(at+[]int{1, 1, 1, 2, 24}[s.random.IntN(5)], len(words)); i++ {
		old := words[i].Load()
		words[i].Store([]uint64{0, 1<<64 - 1, s.random.Uint64(), old ^ 1<<s.random.IntN(64), old ^ s.random.Uint64()>>24}[s.random.IntN(5)])
	}
}

// ScribbleHeader makes nonsense of the header of one record, if it finds any, in an
// area whose rings are one page long. It leaves all payload alone.
func (s *Scribbler) ScribbleHeader(a Area) {
	words := wordsOf(s.mem)[a.first:a.end]
	for at := s.random.IntN(len(words)) &^ 7; at < len(words); at += 8 {
		// The stamp names the slot, the flags are few, and the length is less than half a page.
		old := words[at].Load()
		if old>>63 == 1 && int(old>>40&63) == at/8%64 && old&0xf8_00ff_f800 == 0 {
			length, flags, stamp := 1<<(11+s.random.IntN(13)), 1<<(35+s.random.IntN(5)), 1<<(40+s.random.IntN(6))
			words[at].CompareAndSwap(old, old^uint64([]int{length, flags, stamp}[s.random.IntN(3)]))
			return
		}
	}
}

// During calls scribble over and over while traffic runs, which must not allocate much.
func During(t testing.TB, scribble, traffic func()) {
	stop := make(chan struct{})
	var scribbler sync.WaitGroup
	defer scribbler.Wait()
	defer close(stop)
	scribbler.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(100 * time.Microsecond):
				for range 8 {
					scribble()
				}
			}
		}
	})
	before := fuzzkit.Allocated()
	traffic()
	if cost := fuzzkit.Allocated() - before; cost > mostDuring {
		t.Errorf("%d bytes were allocated", cost)
	}
}

// mostDuring is half of the longest length that a record's header can claim.
const mostDuring = 8 << 20
