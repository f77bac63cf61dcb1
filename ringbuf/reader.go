package ringbuf

import (
	"sync/atomic"

	"github.com/xensock/xensock/internal/sys/atomicx"
)

// A Reader is the reading end of a ring, for one goroutine at a time. Only
// Position, Bytes and Check may be called from others.
type Reader struct {
	slots     slots
	published *atomic.Uint64 // shared
	pos       atomic.Uint64
	bytes     atomic.Uint64
	peeked    int
	// plainSpan is the most that a record may take and be read in place. That is half the
	// ring, or 0 with a guard, so the check of a record's length also finds the guard.
	plainSpan uint64
	bell

	guard    guard
	copied   uint64 // the header of the record in the guard's buffer, or 0
	copiedAt Position
}

// Init points r at a new ring.
func (r *Reader) Init(m Memory) error {
	if err := r.point(m); err != nil {
		return err
	}
	r.moveTo(0)
	return nil
}

// point is Init without its store in the shared memory.
func (r *Reader) point(m Memory) error {
	if err := m.check(); err != nil {
		return err
	}
	*r = Reader{
		slots:     newSlots(m.Data),
		published: word(m.Reader, positionOffset),
		peeked:    -1,
		plainSpan: uint64(len(m.Data) / 2),
		bell:      bell{own: word(m.Reader, wakeOffset), peer: word(m.Writer, wakeOffset)},
	}
	return nil
}

// Size is the length of the ring.
func (r *Reader) Size() int { return int(r.slots.size) }

// Position is where the next record is expected.
func (r *Reader) Position() Position { return Position(r.pos.Load()) }

// Bytes is the payload consumed so far.
func (r *Reader) Bytes() uint64 { return r.bytes.Load() }

// Take is a short cut for Peek, copy and Advance, which polls the ring up to the given number
// of times. It reports false, having done nothing, unless the next record has the tag, no
// flags, and exactly the length of p. With a Guard it always reports false.
func (r *Reader) Take(tag Tag, p []byte, times int) bool {
	pos, n := r.Position(), uint64(len(p))
	if span(n) > min(r.slots.tail(pos), r.plainSpan) {
		return false
	}
	header := r.slots.header(pos)
	payload := r.slots.payload(pos, n)
	next := pos + Position(span(n))
	want := stamp(pos)<<stampShift | uint64(tag)<<tagShift | n
	// Polling a record's second cache line too brings it in with the first, not after it.
	second := header
	if n > firstLine {
		second = r.slots.header(pos + slotSize)
	}
	for range times {
		second.Load()
		if got := header.Load(); got == want {
			copy(p, payload)
			r.peeked = -1
			atomicx.Store64(&r.bytes, r.bytes.Load()+n)
			r.moveTo(next)
			return true
		} else if (got^want)>>stampShift == 0 {
			break
		}
	}
	return false
}

// Peek returns the next record, whose payload stays in the ring until Advance. With a Guard,
// the payload is a checked copy that lasts as long.
func (r *Reader) Peek() (Record, error) {
	for {
		pos := r.Position()
		// Orders the header before the payload.
		header := r.slots.header(pos).Load()
		if header>>stampShift != stamp(pos) {
			if r.guard.isOn() && !r.ownsMemory() {
				return Record{}, ErrReplaced
			}
			return Record{}, ErrEmpty
		}
		flags := Flags(header >> flagsShift)
		n := header & lengthMask
		tail := r.slots.tail(pos)
		switch {
		case flags == flagSkip && tail < r.plainSpan:
			r.moveTo(pos + Position(tail))
		case flags&^(More|Continued) == 0 && span(n) <= min(tail, r.plainSpan):
			r.peeked = int(n)
			return Record{Tag(header >> tagShift), flags, r.slots.payload(pos, n)}, nil
		case r.guard.isOn():
			return r.peekGuarded(header)
		default:
			return Record{}, r.badHeader(header)
		}
	}
}

func (r *Reader) badHeader(header uint64) error {
	return r.guard.corrupt("header %#x at position %#x", header, uint64(r.Position()))
}

// Advance gives the room of the record last peeked at back to the writer.
func (r *Reader) Advance() {
	if r.peeked < 0 {
		r.advanceGuarded() // which panics if there was no Peek
		return
	}
	n := uint64(r.peeked)
	r.peeked = -1
	atomicx.Store64(&r.bytes, r.bytes.Load()+n)
	r.moveTo(r.Position() + Position(span(n)))
}

func (r *Reader) moveTo(pos Position) {
	atomicx.Store64(&r.pos, uint64(pos))
	// Orders the last read of the payload before the writer's reuse of it.
	r.published.Store(uint64(pos) | positionSet)
}

// Check tells an empty ring from one whose next header was overwritten, given
// a position that the writer has reported by some other channel.
func (r *Reader) Check(written Position) error {
	pos := r.Position()
	if pos.Before(written) && r.slots.header(pos).Load()>>stampShift != stamp(pos) && pos == r.Position() {
		return r.guard.corrupt("no record at position %#x, though the writer has reached %#x", uint64(pos), uint64(written))
	}
	return nil
}
