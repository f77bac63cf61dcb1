package region

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/procstatus"
	"github.com/xensock/xensock/internal/shm/region/layout"
	"github.com/xensock/xensock/internal/sys/daxinfo"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

func FuzzRegionTicket(f *testing.F) {
	path := RegionFile(f, 1<<20)
	FuzzTicket(f, openAs(f, testGuest(1, 1), path), openAs(f, testGuest(2, 2), path), ticketSize, 0)
}

// Each ten bytes of input are a part of a region in use, a word there, and the bits to flip.
func FuzzRegionTables(f *testing.F) {
	l := layout.For(1 << 20)
	parts := []layout.Index{layout.MagicAt, layout.GenerationAt, layout.MarksAt, layout.MailboxesAt, layout.GuestAt(1), layout.GuestAt(2), layout.ProcessAt(1), layout.TallyAt(0), l.PageAt(0), layout.Index(l.DataStart / layout.WordSize)}
	var valid [][]byte
	for part := range parts {
		var input []byte
		for word := range 4 {
			input = append(append(input, byte(part), byte(word)), make([]byte, layout.WordSize)...)
		}
		valid = append(valid, input)
	}
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		path := RegionFile(t, 1<<20)
		a, b := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
		defer a.Close()
		defer b.Close()
		directory := Must(b.Directory())
		box, err := Must(a.Directory()).Listen(80)
		Check(t, err)
		_, err = box.Fill(0, func([]byte) {})
		Check(t, errors.Join(err, a.Publish(procstatus.Status{PID: 1}.Encode()), a.client.Drain(a.client.Kernel, [16]byte{9})))
		_, ticket := Offer(t, a, b, 2*shm.PageSize)
		sound := true
		for ; len(input) >= 10; input = input[10:] {
			word, bits := &a.client.Words[parts[int(input[0])%len(parts)]+layout.Index(input[1])], binary.LittleEndian.Uint64(input[2:])
			word.Store(word.Load() ^ bits)
			sound = sound && bits == 0
		}

		_, _, takeErr := directory.Take(1, 80)
		_, postErr := directory.Listen(81)
		_, mapErr := b.Map(a.Identity(), ticket, 2*shm.PageSize)
		_, _, offerErr := a.Offer(b.Identity(), 4*shm.PageSize)
		if _, _, err := a.Offer(b.Identity(), shm.PageSize); errors.Is(offerErr, shm.ErrDamaged) && !errors.Is(err, shm.ErrDamaged) {
			t.Errorf("after %v, an offer gives %v", offerErr, err)
		}
		if s := b.Space(); s.Free < 0 || s.Free > s.Total {
			t.Errorf("%+v", s)
		}
		_, statusErr := host.Inspect(path)
		late, openErr := testGuest(3, 3).Open(path)
		if openErr == nil {
			openErr = late.Close()
		}
		for i, err := range []error{takeErr, postErr, mapErr, offerErr, statusErr, openErr, a.Health(), box.Close(), a.Close(), b.Close()} {
			if err != nil && (sound || !isRegionError(err)) {
				t.Errorf("step %d: %v", i, err)
			}
		}
	}, valid...)
}

// A fault, which the region's guard turns into an error, would be an access out of bounds.
func isRegionError(err error) bool {
	known := []error{shm.ErrDamaged, shm.ErrLost, shm.ErrDrained, shm.ErrNoSpace, shm.ErrStale, layout.ErrForeign, unix.ECONNREFUSED, unix.EADDRINUSE}
	return !strings.Contains(err.Error(), "no memory behind") &&
		(slices.ContainsFunc(known, func(kind error) bool { return errors.Is(err, kind) }) || strings.Contains(err.Error(), "format version"))
}

// The input is the start of a file's first page, and of where a DAX device has its info block.
func FuzzRegionFile(f *testing.F) {
	const size, half = daxinfo.MinSize, 40
	header := make([]byte, 2*half)
	for i, word := range []uint64{layout.MagicWord, layout.SizeWord(size), 1, 1} {
		binary.LittleEndian.PutUint64(header[layout.WordSize*i:], word)
	}
	path := RegionFile(f, size)
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		input = append(input, make([]byte, 2*half)...)
		Check(t, errors.Join(os.Truncate(path, 0), os.Truncate(path, size)))
		WriteAt(t, path, 0, input[:half])
		WriteAt(t, path, daxinfo.At, input[half:2*half])
		s, err := host.Inspect(path)
		if err != nil && (!isRegionError(err) || !strings.Contains(err.Error(), path)) || err == nil && (s.Size > size || s.Space.Free > s.Space.Total || s.Space.Total > s.Size) {
			t.Errorf("%+v, %v", s, err)
		}
	}, header, append(make([]byte, half), daxinfo.Block(size)[:half]...))
}
