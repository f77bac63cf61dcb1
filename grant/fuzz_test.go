package grant

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm/procstatus"
	"github.com/xensock/xensock/internal/sys/daxinfo"
	"github.com/xensock/xensock/internal/sys/xen"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"

	. "github.com/xensock/xensock/internal/testkit"
)

// fuzzTicket has a map a ticket that is changed by the input, beyond the bytes to
// keep, for a number of pages that is too. Only the very ticket may work, and once.
func fuzzTicket(f *testing.F, a, b Backend, ticketSize, keep int) {
	fuzzkit.Fuzz(f, func(t *testing.T, change []byte) {
		pages, ticket := offer(t, a, b, 2*PageSize)
		defer pages.Close()
		forged, size := slices.Clone(ticket[:keep]), 2*PageSize
		for i, bits := range change {
			if i == 0 {
				size = int(bits^2) * PageSize
			} else {
				forged = append(forged, bits^ticket[len(forged)%len(ticket)])
			}
		}
		genuine := bytes.Equal(forged, ticket) && size == 2*PageSize
		for _, try := range []struct {
			ticket Ticket
			size   int
			works  bool
		}{{forged, size, genuine}, {ticket, 2 * PageSize, !genuine}} {
			mapped, err := b.Map(a.Identity(), try.ticket, try.size)
			if (err == nil) != try.works || errors.Is(err, ErrDamaged) {
				t.Fatalf("%x for %d bytes, where %x is on offer: %v", try.ticket, try.size, ticket, err)
			} else if err == nil {
				Check(t, mapped.Close())
			}
		}
	}, make([]byte, 1+ticketSize-keep))
}

func FuzzRegionTicket(f *testing.F) {
	path := RegionFile(f, 1<<20)
	fuzzTicket(f, openAs(f, testGuest(1, 1), path), openAs(f, testGuest(2, 2), path), regionTicketSize, 0)
}

// The ticket's first half names a socket. It stays, so that no other is called.
func FuzzLocalTicket(f *testing.F) {
	fuzzTicket(f, opened(f)(OpenLocal()), opened(f)(OpenLocal()), 2*tokenSize, tokenSize)
}

func FuzzXenTicketAndIndex(f *testing.F) {
	listed := newXenTicket(7, xenSlots-1, 33, []xen.Ref{9, 10})
	clear(listed[1:17]) // the nonce
	fuzzkit.Fuzz(f, func(t *testing.T, ticket []byte) {
		parsed, err := parseXenTicket(ticket, 2)
		if err != nil {
			if !strings.Contains(err.Error(), "Xen ticket") || bytes.Equal(ticket, listed) {
				t.Error(err)
			}
			return
		}
		again := newXenTicket(parsed.Index, parsed.Slot, parsed.Port, parsed.refs)
		copy(again[1:], parsed.Nonce[:])
		if !bytes.Equal(again, ticket) {
			t.Errorf("it came back as %x", again)
		}
		index := &xenIndex{words: wordsOf(make([]byte, PageSize))}
		xenSlot{index, xenSlots - 1}.set(stampOf(listed), xenOffered)
		flags, found := stampOf(ticket).flagsIn(index.words[parsed.Slot].Load())
		if found != bytes.Equal(ticket, listed) || found && flags != xenOffered {
			t.Errorf("in the index: %v, with flags %#x", found, flags)
		}
	}, []byte(listed))
}

// Each ten bytes of input are a part of a region in use, a word there, and the bits to flip.
func FuzzRegionTables(f *testing.F) {
	l := layoutFor(1 << 20)
	parts := []wordIndex{magicAt, generationAt, marksAt, mailboxesAt, guestAt(1), guestAt(2), processAt(1), tallyAt(0), l.pageAt(0), wordIndex(l.dataStart / wordSize)}
	var valid [][]byte
	for part := range parts {
		var input []byte
		for word := range 4 {
			input = append(append(input, byte(part), byte(word)), make([]byte, wordSize)...)
		}
		valid = append(valid, input)
	}
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		path := RegionFile(t, 1<<20)
		a, b := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
		defer a.Close()
		defer b.Close()
		box, err := a.Post(80)
		Check(t, err)
		_, err = box.Stock(0, func([]byte) {})
		Check(t, errors.Join(err, a.Show(procstatus.Card{PID: 1}.Encode()), a.tables.mark(uuidMark([16]byte{9}))))
		_, ticket := offer(t, a, b, 2*PageSize)
		sound := true
		for ; len(input) >= 10; input = input[10:] {
			word, bits := &a.tables.words[parts[int(input[0])%len(parts)]+wordIndex(input[1])], binary.LittleEndian.Uint64(input[2:])
			word.Store(word.Load() ^ bits)
			sound = sound && bits == 0
		}

		_, _, takeErr := b.Take(1, 80)
		_, postErr := b.Post(81)
		_, mapErr := b.Map(a.Identity(), ticket, 2*PageSize)
		_, _, offerErr := a.Offer(b.Identity(), 4*PageSize)
		if _, _, err := a.Offer(b.Identity(), PageSize); errors.Is(offerErr, ErrDamaged) && !errors.Is(err, ErrDamaged) {
			t.Errorf("after %v, an offer gives %v", offerErr, err)
		}
		if s := b.Space(); s.Free < 0 || s.Free > s.Total {
			t.Errorf("%+v", s)
		}
		_, statusErr := host.inspect(path)
		late, openErr := testGuest(3, 3).open(path)
		if openErr == nil {
			openErr = late.Close()
		}
		for i, err := range []error{takeErr, postErr, mapErr, offerErr, statusErr, openErr, Standing(a), box.Close(), a.Close(), b.Close()} {
			if err != nil && (sound || !isRegionError(err)) {
				t.Errorf("step %d: %v", i, err)
			}
		}
	}, valid...)
}

// A fault, which the region's guard turns into an error, would be an access out of bounds.
func isRegionError(err error) bool {
	known := []error{ErrDamaged, ErrLost, ErrDrained, ErrNoSpace, errStale, errForeign, unix.ECONNREFUSED, unix.EADDRINUSE}
	return !strings.Contains(err.Error(), "no memory behind") &&
		(slices.ContainsFunc(known, func(kind error) bool { return errors.Is(err, kind) }) || strings.Contains(err.Error(), "format version"))
}

// The input is the start of a file's first page, and of where a DAX device has its info block.
func FuzzRegionFile(f *testing.F) {
	const size, half = daxinfo.MinSize, 40
	header := make([]byte, 2*half)
	for i, word := range []uint64{magicWord, sizeWord(size), 1, 1} {
		binary.LittleEndian.PutUint64(header[wordSize*i:], word)
	}
	path := RegionFile(f, size)
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		input = append(input, make([]byte, 2*half)...)
		Check(t, errors.Join(os.Truncate(path, 0), os.Truncate(path, size)))
		writeAt(t, path, 0, input[:half])
		writeAt(t, path, daxinfo.At, input[half:2*half])
		s, err := host.inspect(path)
		if err != nil && (!isRegionError(err) || !strings.Contains(err.Error(), path)) || err == nil && (s.Size > size || s.Space.Free > s.Space.Total || s.Space.Total > s.Size) {
			t.Errorf("%+v, %v", s, err)
		}
	}, header, append(make([]byte, half), daxinfo.Block(size)[:half]...))
}
