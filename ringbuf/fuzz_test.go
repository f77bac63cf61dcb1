package ringbuf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

// These tests give the same nonsense to Go and to testdata/fuzz.c. An input's first
// byte chooses the ring's size, and a position just short of wrapping.

func fuzzedRing(t testing.TB, input []byte) (w *Writer, r *Reader, m Memory, rest []byte) {
	var first byte
	if len(input) > 0 {
		first, rest = input[0], input[1:]
	}
	w, r, m = newRing(t, MinSize<<(first&3), -Position(first>>2)*slotSize)
	return w, r, m, rest
}

func words(values ...uint64) []byte { return Must(binary.Append(nil, binary.NativeEndian, values)) }

// result is the error's xs_ring_result.
func result(t testing.TB, err error) uint64 {
	i := slices.IndexFunc([]error{nil, ErrEmpty, ErrTooLarge, ErrCorrupt, ErrFull}, func(known error) bool { return errors.Is(err, known) })
	if i < 0 {
		t.Fatalf("an error of no known kind: %v", err)
	}
	return []uint64{0, 1, 2, 3, 1}[i]
}

// damagedRing has a header for each 8 bytes of input. Zeros there give the right
// stamp, so that most inputs get as far as the fields that could lead out of bounds.
func damagedRing(t testing.TB, input []byte) (r *Reader, forC []byte) {
	_, r, m, headers := fuzzedRing(t, input)
	for i := range m.Data {
		m.Data[i] = byte(i % 127)
	}
	for pos, n := r.Position(), 0; n < r.Size() && len(headers) >= 8; pos, n, headers = pos+slotSize, n+slotSize, headers[8:] {
		r.slots.header(pos).Store(binary.LittleEndian.Uint64(headers) ^ stamp(pos)<<stampShift)
	}
	return r, append(words(0, uint64(r.Size()), uint64(r.Position())), m.Data...)
}

func soundRings(t testing.TB) (inputs [][]byte) {
	for _, first := range []byte{0, 1 | 1<<2, 2 | 3<<2, 3 | 2<<2, 3 | 9<<2} {
		w, _, _, _ := fuzzedRing(t, []byte{first})
		input, pos := []byte{first}, w.Position()
		for i := 2; write(w, Tag(i), pattern(i, w.Size(), false).Payload) == nil; i++ {
		}
		for ; pos != w.Position(); pos += slotSize {
			input = binary.LittleEndian.AppendUint64(input, w.slots.header(pos).Load()^stamp(pos)<<stampShift)
		}
		inputs = append(inputs, input)
	}
	return inputs
}

func FuzzBothReaders(f *testing.F) {
	c := fuzzkit.Sanitized(f, "testdata/fuzz.c")
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		r, forC := damagedRing(t, input)
		quick, _ := damagedRing(t, input)
		var want []byte
		record, err := r.Peek()
		for start := quick.Position(); err == nil; record, err = r.Peek() {
			want = slices.Concat(want, words(uint64(len(record.Payload))<<16|uint64(record.Tag)<<8|uint64(record.Flags)), record.Payload)
			quick.moveTo(r.Position())
			got := make([]byte, len(record.Payload))
			if took := quick.Take(record.Tag, got, 1); took != (record.Flags == 0) || took && !bytes.Equal(got, record.Payload) {
				t.Fatalf("Take gives %v and %x for %v", took, got, record)
			}
			r.Advance()
			if r.Position()-start > Position(2*r.Size()) {
				t.Fatal("it reads more than the ring holds")
			}
		}
		want = append(want, words(result(t, err), r.published.Load())...)
		if got, err := c.Ask(forC); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("Go reads %x\nC reads  %x, %v", want, got, err)
		}
	}, soundRings(f)...)
}

func TestARemovedBoundsCheckIsCaught(t *testing.T) {
	var inputs [][]byte
	for _, input := range fuzzkit.Corpus(t, soundRings(t)...) {
		_, forC := damagedRing(t, input)
		inputs = append(inputs, forC)
	}
	flaw := fuzzkit.Flaw{Header: "ringbuf/ring.h", Old: " && xs_span(n) <= (tail < half ? tail : half)"}
	fuzzkit.Sanitized(t, "testdata/fuzz.c", flaw).Catches(t, inputs)
}

// Each step is a length, and how far the reader claims to be from the writer.
func FuzzBothWriters(f *testing.F) {
	c := fuzzkit.Sanitized(f, "testdata/fuzz.c")
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		w, r, m, steps := fuzzedRing(t, input)
		forC, want := words(1, uint64(w.Size()), uint64(w.Position())), []byte(nil)
		for ; len(steps) >= 9; steps = steps[9:] {
			n, claim := steps[0], uint64(w.Position())-binary.LittleEndian.Uint64(steps[1:])+positionSet
			r.published.Store(claim)
			forC = append(forC, words(uint64(n), claim)...)
			want = append(want, words(result(t, write(w, Tag(n), bytes.Repeat([]byte{n}, int(n)))))...)
			if room := w.limit - w.Position(); room > Position(w.Size()) {
				t.Fatalf("it counts on %d bytes of room in a ring of %d", room, w.Size())
			}
		}
		want = append(want, m.Data...)
		if got, err := c.Ask(forC); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("Go writes %x\nC writes  %x, %v", want, got, err)
		}
	}, append([]byte{0}, bytes.Repeat(append([]byte{40}, words(0)...), 8)...), append([]byte{2 | 3<<2}, bytes.Repeat(append([]byte{130}, words(3*slotSize)...), 8)...))
}
