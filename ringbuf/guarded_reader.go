package ringbuf

import (
	"encoding/binary"

	"github.com/xensock/xensock/internal/sys/atomicx"
)

// InitGuarded is Init for a ring with a Guard.
func (r *Reader) InitGuarded(m Memory, g Guard) error {
	if err := r.point(m); err != nil {
		return err
	}
	r.plainSpan = 0
	r.guard = newGuard(m, g)
	if r.guard.isMarked() {
		r.moveTo(0)
	}
	return nil
}

// Verify returns ErrReplaced if a guarded ring's memory is not as this end last saw it.
// Peek needs no help from it. It vouches for whatever else the caller has just read from
// the same pages.
func (r *Reader) Verify() error {
	if !r.guard.isOn() {
		return nil
	}
	if !r.ownsMemory() || Position(r.guard.written.Load()).Before(r.Position()) {
		return ErrReplaced
	}
	return nil
}

// ownsMemory reports whether a guarded reader may store in the ring's memory.
func (r *Reader) ownsMemory() bool {
	return r.published.Load() == uint64(r.Position())|positionSet && r.guard.isMarked()
}

// RequestWake asks the other end for a wake-up after its next step. Look at the
// ring once more before going to sleep.
func (r *Reader) RequestWake() {
	if !r.guard.isOn() || r.ownsMemory() {
		r.request()
	}
}

// peekGuarded is Peek, once the header at the reader's position bears the right stamp.
func (r *Reader) peekGuarded(header uint64) (Record, error) {
	pos := r.Position()
	flags := Flags(header >> flagsShift)
	length := header & lengthMask
	tail := r.slots.tail(pos)
	switch {
	case !r.ownsMemory():
		return Record{}, ErrReplaced
	case flags == flagSkip && tail < r.slots.size/2:
		r.moveTo(pos + Position(tail))
		return r.Peek()
	case flags&^(More|Continued) != 0 || length < sumSize || span(length) > min(tail, r.slots.size/2):
		return Record{}, r.badHeader(header)
	}
	n := length - sumSize
	// A caller that takes a record bit by bit peeks at it many times, and it is copied once.
	if r.copied != header || r.copiedAt != pos {
		r.copied = 0
		private := r.guard.buffer.sized(length)
		copy(private, r.slots.payload(pos, length))
		if binary.LittleEndian.Uint64(private[n:]) != r.guard.sum(pos, header, r.Bytes(), private[:n]) {
			return Record{}, r.guard.corrupt("the record at position %#x is not the one that was written", uint64(pos))
		}
		r.copied = header
		r.copiedAt = pos
	}
	return Record{Tag(header >> tagShift), flags, r.guard.buffer.sized(n)}, nil
}

// advanceGuarded is Advance after peekGuarded. In memory that was replaced, it moves only
// the private position, and so every later check fails.
func (r *Reader) advanceGuarded() {
	if r.copied == 0 || r.copiedAt != r.Position() {
		panic("ringbuf: Advance without Peek")
	}
	length := r.copied & lengthMask
	next := r.Position() + Position(span(length))
	r.copied = 0
	atomicx.Store64(&r.bytes, r.bytes.Load()+length-sumSize)
	if r.ownsMemory() {
		r.moveTo(next)
	} else {
		atomicx.Store64(&r.pos, uint64(next))
	}
}
