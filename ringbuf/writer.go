package ringbuf

import (
	"sync/atomic"

	"github.com/xensock/xensock/internal/sys/atomicx"
)

// A Writer is the writing end of a ring, for one goroutine at a time. Only
// Position and Bytes may be called from others.
type Writer struct {
	slots     slots
	readerPos *atomic.Uint64 // shared
	pos       atomic.Uint64
	limit     Position // the end of the room known to be free
	bytes     atomic.Uint64
	reserved  int
	// tooLong is the least length of a payload that cannot be written in place. It is 0 with
	// a guard, so the check of a record's length also finds the guard.
	tooLong uint64
	bell

	guard  guard
	staged int // is what reserved is without a guard
}

// Init points w at a new ring. The reader's Init must come before the first Reserve.
func (w *Writer) Init(m Memory) error {
	if err := m.check(); err != nil {
		return err
	}
	*w = Writer{
		slots:     newSlots(m.Data),
		readerPos: word(m.Reader, positionOffset),
		limit:     Position(len(m.Data)),
		reserved:  -1,
		tooLong:   uint64(MaxPayload(len(m.Data))) + 1,
		staged:    -1,
		bell:      bell{own: word(m.Writer, wakeOffset), peer: word(m.Reader, wakeOffset)},
	}
	return nil
}

// Size is the length of the ring.
func (w *Writer) Size() int { return int(w.slots.size) }

// MaxPayload is the length of the longest payload.
func (w *Writer) MaxPayload() int {
	if w.guard.isOn() {
		return MaxPayload(w.Size()) - sumSize
	}
	return MaxPayload(w.Size())
}

// Position is where the next record goes.
func (w *Writer) Position() Position { return Position(w.pos.Load()) }

// Bytes is the payload committed so far.
func (w *Writer) Bytes() uint64 { return w.bytes.Load() }

// Reserve returns room for a payload of n bytes, which the reader sees after Commit.
func (w *Writer) Reserve(n int) ([]byte, error) {
	w.reserved = -1
	if uint64(n) >= w.tooLong {
		return w.reserveGuarded(n) // which gives ErrTooLarge if there is no guard
	}
	need := span(uint64(n))
	if tail := w.slots.tail(w.Position()); need > tail {
		if err := w.room(tail); err != nil {
			return nil, err
		}
		w.publish(flagSkip<<flagsShift, tail)
	}
	if err := w.room(need); err != nil {
		return nil, err
	}
	w.reserved = n
	return w.slots.payload(w.Position(), uint64(n)), nil
}

// Commit publishes the first n bytes of the last Reserve as a record.
func (w *Writer) Commit(tag Tag, flags Flags, n int) {
	if n < 0 || n > w.reserved || flags&^(More|Continued) != 0 {
		w.commitGuarded(tag, flags, n) // which panics if there is no guard
		return
	}
	w.reserved = -1
	w.publish(uint64(flags)<<flagsShift|uint64(tag)<<tagShift|uint64(n), span(uint64(n)))
	atomicx.Store64(&w.bytes, w.bytes.Load()+uint64(n))
}

// Put is a short cut for Reserve, copy and Commit with no flags. It reports false, having done
// nothing, if the record would need a skip record or a fresh look at the reader's position, or
// is too large, or if the ring has a Guard.
func (w *Writer) Put(tag Tag, p []byte) bool {
	pos, n := w.Position(), uint64(len(p))
	if n >= w.tooLong || span(n) > min(w.slots.tail(pos), uint64(w.limit-pos)) {
		return false
	}
	w.reserved = -1
	next := pos + Position(span(n))
	room := w.slots.payload(pos, n)
	w.clearStale(next)
	// The first cache line is written last and in one go, because the reader is polling it.
	if n > firstLine {
		copy(room[firstLine:], p[firstLine:])
		copyFirstLine(room, p)
	} else {
		copy(room, p)
	}
	w.seal(pos, next, uint64(tag)<<tagShift|n)
	atomicx.Store64(&w.bytes, w.bytes.Load()+n)
	return true
}

// room reads the reader's position only when the ring seems full, so that its
// cache line mostly stays with the reader.
func (w *Writer) room(need uint64) error {
	pos := w.Position()
	if uint64(w.limit-pos) >= need {
		return nil
	}
	shared := w.readerPos.Load()
	limit := Position(shared - positionSet + w.slots.size)
	if limit%slotSize != 0 || limit-w.limit > pos+Position(w.slots.size)-w.limit {
		return w.guard.corrupt("the reader claims position %#x while the writer is at %#x", shared, uint64(pos))
	}
	w.limit = limit
	if uint64(limit-pos) < need {
		return ErrFull
	}
	return nil
}

func (w *Writer) publish(fields, length uint64) {
	pos := w.Position()
	next := pos + Position(length)
	w.clearStale(next)
	w.seal(pos, next, fields)
}

// clearStale keeps old payload at p from passing for a header.
func (w *Writer) clearStale(p Position) {
	if ahead := w.slots.header(p); ahead.Load()>>stampShift == stamp(p) {
		ahead.Store(0)
	}
}

func (w *Writer) seal(pos, next Position, fields uint64) {
	// Orders the payload and the cleared slot before the header.
	w.slots.header(pos).Store(stamp(pos)<<stampShift | fields)
	atomicx.Store64(&w.pos, uint64(next))
}
