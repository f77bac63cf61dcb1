package ringbuf

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"
)

// newRing returns both ends of a ring that has already reached start.
func newRing(t testing.TB, size int, start Position) (*Writer, *Reader, Memory) {
	t.Helper()
	m := Memory{make([]byte, size), make([]byte, StateSize), make([]byte, StateSize)}
	w, r := new(Writer), new(Reader)
	if err := errors.Join(w.Init(m), r.Init(m)); err != nil {
		t.Fatal(err)
	}
	w.pos.Store(uint64(start))
	w.limit += start
	r.moveTo(start)
	return w, r, m
}

func write(w *Writer, tag Tag, payload []byte) error {
	room, err := w.Reserve(len(payload))
	if err == nil {
		w.Commit(tag, 0, copy(room, payload))
	}
	return err
}

// pattern is record i of a stream. testdata/twin.c makes the same.
func pattern(i, size int, guarded bool) Record {
	longest := MaxPayload(size)
	if guarded {
		longest -= sumSize
	}
	payload := make([]byte, i*37%(longest+1))
	for j := range payload {
		payload[j] = byte(i + j*3)
	}
	return Record{Tag(i), Flags(i % 4), payload}
}

func writePattern(t *testing.T, w *Writer, count int) {
	deadline := time.Now().Add(30 * time.Second)
	for i := range count {
		want := pattern(i, w.Size(), w.guard.isOn())
		room, err := w.Reserve(len(want.Payload))
		for ; errors.Is(err, ErrFull) && time.Now().Before(deadline); room, err = w.Reserve(len(want.Payload)) {
			runtime.Gosched()
		}
		if err != nil {
			t.Errorf("writing record %d: %v", i, err)
			return
		}
		w.Commit(want.Tag, want.Flags, copy(room, want.Payload))
	}
}

func readPattern(t *testing.T, r *Reader, count int) {
	deadline := time.Now().Add(30 * time.Second)
	for i := range count {
		got, err := r.Peek()
		for ; errors.Is(err, ErrEmpty) && time.Now().Before(deadline); got, err = r.Peek() {
			runtime.Gosched()
		}
		want := pattern(i, r.Size(), r.guard.isOn())
		if err != nil || got.Tag != want.Tag || got.Flags != want.Flags || !bytes.Equal(got.Payload, want.Payload) {
			t.Errorf("record %d = %v, %v; want %v", i, got, err, want)
			return
		}
		r.Advance()
	}
}

func TestStreamAcrossWraps(t *testing.T) {
	for _, size := range []int{MinSize, 256, 4096} {
		// Just short of where the stamp wraps, and of where the position does.
		for _, start := range []Position{0, stampSet*slotSize - 3*slotSize, 1<<64 - 3*slotSize} {
			w, r, _ := newRing(t, size, start)
			done := make(chan struct{})
			go func() { defer close(done); writePattern(t, w, 3000) }()
			readPattern(t, r, 3000)
			<-done
			if w.Bytes() != r.Bytes() || w.Position() != r.Position() {
				t.Errorf("wrote %d bytes up to %d, read %d up to %d", w.Bytes(), w.Position(), r.Bytes(), r.Position())
			}
		}
	}
}

func TestEverySizeFitsAnEmptyRingAnywhere(t *testing.T) {
	const size = 512
	for start := Position(0); start < size; start += slotSize {
		for n := range MaxPayload(size) + 1 {
			w, r, _ := newRing(t, size, start)
			if err := write(w, 1, make([]byte, n)); err != nil {
				t.Fatalf("%d bytes at %d: %v", n, start, err)
			}
			if got, err := r.Peek(); err != nil || len(got.Payload) != n {
				t.Fatalf("%d bytes at %d: read %d, %v", n, start, len(got.Payload), err)
			}
		}
	}
	w, _, _ := newRing(t, size, 0)
	if _, err := w.Reserve(MaxPayload(size) + 1); !errors.Is(err, ErrTooLarge) {
		t.Errorf("one byte too many: %v", err)
	}
}

func TestOldPayloadIsNoRecord(t *testing.T) {
	w, r, _ := newRing(t, 256, 0)
	forged := make([]byte, MaxPayload(256))
	binary.LittleEndian.PutUint64(forged[slotSize-headerSize:], stamp(256+slotSize)<<stampShift|1)
	for _, payload := range [][]byte{forged, forged, {1}} {
		if err := write(w, 1, payload); err != nil {
			t.Fatal(err)
		}
		if _, err := r.Peek(); err != nil {
			t.Fatal(err)
		}
		r.Advance()
	}
	if got, err := r.Peek(); !errors.Is(err, ErrEmpty) {
		t.Errorf("read %v, %v from the payload of an earlier lap", got, err)
	}
}

func TestVersion1Bytes(t *testing.T) {
	w, r, m := newRing(t, 256, 128)
	if err := write(w, 0x41, []byte("hi")); err != nil {
		t.Fatal(err)
	}
	if _, err := r.Peek(); err != nil {
		t.Fatal(err)
	}
	r.Advance()
	if got := hex.EncodeToString(m.Data[128:138]) + " " + hex.EncodeToString(m.Reader[:8]); got != "02000041000200806869 c100000000000000" {
		t.Errorf("record and position = %s", got)
	}

	// A piece that does not fit the ring's tail, and a wake-up request from each end.
	if _, err := w.Reserve(57); err != nil {
		t.Fatal(err)
	}
	w.Commit(0x42, More|Continued, 57)
	w.RequestWake()
	r.RequestWake()
	if got := hex.EncodeToString(slices.Concat(m.Data[192:200], m.Data[:8], m.Writer[128:136], m.Reader[128:136])); got != "0000000004030080"+"3900004203040080"+"0100000000000000"+"0100000000000000" {
		t.Errorf("skip, piece and requests = %s", got)
	}
}

func TestBadReaderPosition(t *testing.T) {
	for _, claim := range []uint64{0, 64, 67, 1<<20 | positionSet, 1<<64 - 63} {
		w, r, _ := newRing(t, MinSize, 0)
		r.published.Store(claim)
		if err := errors.Join(write(w, 0, nil), write(w, 0, nil)); err != nil {
			t.Fatal(err)
		}
		if err := write(w, 0, nil); !errors.Is(err, ErrCorrupt) {
			t.Errorf("position %#x: %v", claim, err)
		}
	}
}

func TestWipedRingIsNotEmpty(t *testing.T) {
	w, r, m := newRing(t, 256, 0)
	if err := errors.Join(r.Check(w.Position()), write(w, 0, nil), r.Check(w.Position())); err != nil {
		t.Fatal(err)
	}
	clear(m.Data)
	if err := r.Check(w.Position()); !errors.Is(err, ErrCorrupt) {
		t.Errorf("Check = %v", err)
	}
}

func TestOneWakeUpForEachRequest(t *testing.T) {
	w, r, _ := newRing(t, 256, 0)
	type end interface {
		RequestWake()
		WakeWanted() bool
	}
	for _, ends := range [][2]end{{r, w}, {w, r}} {
		before := ends[1].WakeWanted()
		ends[0].RequestWake()
		if first, second := ends[1].WakeWanted(), ends[1].WakeWanted(); before || !first || second {
			t.Errorf("WakeWanted before, after and again = %v, %v, %v", before, first, second)
		}
	}
}

func TestBadMemory(t *testing.T) {
	state := make([]byte, StateSize+1)
	for name, m := range map[string]Memory{
		"empty":       {},
		"odd size":    {make([]byte, 192), state, state},
		"short state": {make([]byte, 256), state[:8], state},
		"misaligned":  {make([]byte, 256), state, state[1:]},
	} {
		if new(Writer).Init(m) == nil || new(Reader).Init(m) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	w, r, _ := newRing(t, 256, 0)
	payload := make([]byte, 70)
	allocs := testing.AllocsPerRun(100, func() {
		werr := write(w, 1, payload)
		if _, err := r.Peek(); err != nil || werr != nil {
			t.Fatal(werr, err)
		}
		r.Advance()
	})
	if allocs != 0 {
		t.Errorf("%v allocations a record", allocs)
	}
}

// FuzzReader stamps every slot, so that the fuzzer's bytes get past the stamp
// to the fields that could lead out of bounds.
func FuzzReader(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for range 200 {
		seed := make([]byte, 40)
		_, _ = random.Read(seed)
		for i := 0; i < len(seed); i += 5 {
			seed[i+1], seed[i+2], seed[i+4] = seed[i+1]%2, 0, seed[i+4]%6
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, fields []byte) {
		const size = 512
		_, r, m := newRing(t, size, 0)
		for pos := Position(0); pos < size && len(fields) >= 5; pos, fields = pos+slotSize, fields[5:] {
			r.slots.header(pos).Store(stamp(pos) << stampShift)
			copy(m.Data[pos:], fields[:5])
		}
		for range size/slotSize + 1 {
			got, err := r.Peek()
			if errors.Is(err, ErrEmpty) || errors.Is(err, ErrCorrupt) {
				return
			}
			if end := int(r.Position()) + headerSize + len(got.Payload); err != nil || end > size {
				t.Fatalf("record ends at %d of %d: %v", end, size, err)
			}
			r.Advance()
		}
		t.Fatal("read more records than the ring holds")
	})
}

// The short cuts must mix with the long ways, lap after lap.
func TestPutAndTake(t *testing.T) {
	const size = 1024
	w, r, _ := newRing(t, size, Position(1<<64-2*size))
	puts, takes := 0, 0
	for i := range 3000 {
		want, before := pattern(i, size, false), w.Position()
		if rand.N(4) > 0 && w.Put(want.Tag, want.Payload) {
			puts++
		} else if w.Position() != before || write(w, want.Tag, want.Payload) != nil {
			t.Fatalf("record %d could not be written", i)
		}
		got := make([]byte, len(want.Payload))
		if r.Take(want.Tag+1, got, 2) || r.Take(want.Tag, append(got, 0), 2) {
			t.Fatalf("record %d was taken for another", i)
		} else if rand.N(4) > 0 && r.Take(want.Tag, got, 1) {
			takes++
		} else if record, err := r.Peek(); err == nil && record.Tag == want.Tag {
			got = bytes.Clone(record.Payload)
			r.Advance()
		}
		if !bytes.Equal(got, want.Payload) || r.Take(want.Tag, got, 2) || r.Position() != w.Position() || r.Bytes() != w.Bytes() {
			t.Fatalf("record %d went wrong", i)
		}
	}
	if big := make([]byte, MaxPayload(size)+1); puts < 500 || takes < 500 || w.Put(0, big) || r.Take(0, big, 1) {
		t.Errorf("%d puts and %d takes, or one that was too large", puts, takes)
	}
}
