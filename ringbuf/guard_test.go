package ringbuf

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/xensock/xensock/internal/testkit/seed"
)

// initRing points both ends at m. Guarded rings with different numbers have different
// keys and marks.
func initRing(t testing.TB, w *Writer, r *Reader, m Memory, guarded bool, number uint64) {
	t.Helper()
	guardIn := func(state []byte) Guard {
		g := Guard{Key: [2]uint64{number * 0x9e3779b97f4a7c15, number * 0xc2b2ae3d27d4eb4f}, Mark: word(state, 64), Value: number}
		g.Mark.Store(g.Value)
		return g
	}
	var err error
	if guarded {
		err = errors.Join(w.InitGuarded(m, guardIn(m.Writer)), r.InitGuarded(m, guardIn(m.Reader)))
	} else {
		err = errors.Join(w.Init(m), r.Init(m))
	}
	if err != nil {
		t.Fatal(err)
	}
}

// A busyRing is a ring in one piece of memory, and the records that are under way in it.
type busyRing struct {
	Writer
	Reader
	all      []byte
	contents *rand.ChaCha8
	unread   [][]byte
}

const busySize = 4096

func newBusyRing(t *testing.T, guarded bool, number byte) *busyRing {
	b := &busyRing{all: make([]byte, 2*StateSize+busySize), contents: rand.NewChaCha8([32]byte{number})}
	initRing(t, &b.Writer, &b.Reader, Memory{b.all[2*StateSize:], b.all[:StateSize], b.all[StateSize:]}, guarded, uint64(number))
	return b
}

func (b *busyRing) send(size int) error {
	room, err := b.Reserve(size)
	if err != nil {
		return err
	}
	_, _ = b.contents.Read(room)
	b.unread = append(b.unread, bytes.Clone(room))
	b.Commit(0, 0, size)
	return nil
}

var errWrongBytes = errors.New("wrong bytes")

// receive calls holding while it has the record.
func (b *busyRing) receive(holding func()) error {
	record, err := b.Peek()
	if err != nil {
		return err
	}
	holding()
	if len(b.unread) == 0 || !bytes.Equal(record.Payload, b.unread[0]) {
		return errWrongBytes
	}
	b.unread = b.unread[1:]
	b.Advance()
	return nil
}

func (b *busyRing) receiveAll() (err error) {
	for err == nil {
		err = b.receive(func() {})
	}
	return err
}

// run takes the same steps in all rings, which so have their records at the same positions.
// It leaves some records unread.
func run(t *testing.T, random *rand.Rand, rings ...*busyRing) {
	for steps := 20 + random.IntN(200); steps > 0 || len(rings[0].unread) == 0; steps-- {
		size, sends := 1+random.IntN(600), random.IntN(5) < 3
		for _, b := range rings {
			var err error
			if sends {
				err = b.send(size)
			} else {
				err = b.receive(func() {})
			}
			if err != nil && !errors.Is(err, ErrFull) && !errors.Is(err, ErrEmpty) {
				t.Fatal(err)
			}
		}
	}
}

// replacements return a busy ring, and what is to take the place of its memory.
var replacements = map[string]func(t *testing.T, random *rand.Rand, guarded bool) (*busyRing, []byte){
	"zeros": func(t *testing.T, random *rand.Rand, guarded bool) (*busyRing, []byte) {
		b := newBusyRing(t, guarded, 1)
		run(t, random, b)
		return b, make([]byte, len(b.all))
	},
	"another ring": func(t *testing.T, random *rand.Rand, guarded bool) (*busyRing, []byte) {
		b, other := newBusyRing(t, guarded, 1), newBusyRing(t, guarded, 2)
		run(t, random, b, other)
		return b, other.all
	},
	"an older copy": func(t *testing.T, random *rand.Rand, guarded bool) (*busyRing, []byte) {
		b := newBusyRing(t, guarded, 1)
		run(t, random, b)
		older := bytes.Clone(b.all)
		run(t, random, b)
		return b, older
	},
	// This is what a guest finds that is reverted to a snapshot.
	"a newer copy": func(t *testing.T, random *rand.Rand, guarded bool) (*busyRing, []byte) {
		b, later := newBusyRing(t, guarded, 1), newBusyRing(t, guarded, 1)
		run(t, random, b, later)
		run(t, random, later)
		return b, later.all
	},
}

// replaceAndRead replaces the memory at some instant, and returns how reading has ended.
func replaceAndRead(random *rand.Rand, b *busyRing, other []byte) error {
	switch random.IntN(3) {
	case 0: // while the caller has a record
		if err := b.receive(func() { copy(b.all, other) }); err != nil {
			return err
		}
	case 1: // between two records
		copy(b.all, other)
	case 2: // in the middle of a copy, or only in part, as when a migration copies the pages
		from := 2*StateSize + random.IntN(busySize)
		copy(b.all[from:], other[from:])
	}
	return b.receiveAll()
}

func TestReplacedMemoryGivesNoWrongByte(t *testing.T) {
	for name, prepare := range replacements {
		t.Run(name, func(t *testing.T) {
			random := seed.Random(t)
			wrongIfPlain := 0
			for trial := range 500 {
				plain, other := prepare(t, random, false)
				if errors.Is(replaceAndRead(random, plain, other), errWrongBytes) {
					wrongIfPlain++
				}
				b, other := prepare(t, random, true)
				err := replaceAndRead(random, b, other)
				if errors.Is(err, ErrEmpty) && len(b.unread) > 0 {
					err = b.Check(b.Writer.Position())
				} else if errors.Is(err, ErrEmpty) {
					continue // nothing was lost
				}
				if !errors.Is(err, ErrReplaced) {
					t.Fatalf("trial %d: %v, with %d records unread", trial, err, len(b.unread))
				}
			}
			if wrongIfPlain == 0 {
				t.Error("these trials do no harm even to a plain ring")
			}
		})
	}
}

func TestReplacedMemoryIsLeftAlone(t *testing.T) {
	for name, prepare := range replacements {
		t.Run(name, func(t *testing.T) {
			random := seed.Random(t)
			for trial := range 200 {
				b, other := prepare(t, random, true)
				_, peekErr := b.Peek()
				_, reserveErr := b.Reserve(1)
				// An end whose state is the same in both is where it was, and may go on.
				if slices.Equal(b.all[:StateSize], other[:StateSize]) || slices.Equal(b.all[StateSize:][:StateSize], other[StateSize:][:StateSize]) {
					continue
				}
				original := bytes.Clone(b.all)
				copy(b.all, other)
				if peekErr == nil {
					b.Advance()
				}
				if reserveErr == nil {
					b.Commit(0, 0, 1)
				}
				b.Reader.RequestWake()
				b.Writer.RequestWake()
				if err := b.send(1); !errors.Is(err, ErrReplaced) || !errors.Is(b.Reader.Verify(), ErrReplaced) || !bytes.Equal(b.all, other) {
					t.Fatalf("trial %d: the writer says %v, and the reader %v; left alone: %v", trial, err, b.Reader.Verify(), bytes.Equal(b.all, other))
				}
				// A guest may come back, but a record that it has dropped meanwhile stays lost.
				copy(b.all, original)
				if err := b.Writer.Verify(); reserveErr == nil && err == nil {
					t.Fatalf("trial %d: the writer has forgotten the loss", trial)
				}
			}
		})
	}
}

func TestChangedBitIsNoticed(t *testing.T) {
	for size := range 2*sumBlock + 2 {
		b := newBusyRing(t, true, 1)
		if err := b.send(size); err != nil {
			t.Fatal(err)
		}
		record := b.all[2*StateSize:][:headerSize+size+sumSize]
		for bit := range 8 * len(record) {
			record[bit/8] ^= 1 << (bit % 8)
			if _, err := b.Peek(); err == nil {
				t.Fatalf("bit %d of a record of %d bytes", bit, size)
			}
			record[bit/8] ^= 1 << (bit % 8)
		}
		if err := b.receive(func() {}); err != nil {
			t.Fatal(err)
		}
	}
}
