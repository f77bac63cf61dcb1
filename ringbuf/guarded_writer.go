package ringbuf

import (
	"encoding/binary"
	"slices"

	"github.com/xensock/xensock/internal/sys/atomicx"
)

// InitGuarded is Init for a ring with a Guard. The room that Reserve gives is then private
// memory, which Commit copies to the ring.
func (w *Writer) InitGuarded(m Memory, g Guard) error {
	if err := w.Init(m); err != nil {
		return err
	}
	w.tooLong = 0
	w.guard = newGuard(m, g)
	return nil
}

// Verify returns ErrReplaced if a guarded ring's memory is not as this end left it, so that
// records which were committed may never reach the reader.
func (w *Writer) Verify() error {
	if w.guard.isOn() && !w.ownsMemory() {
		return ErrReplaced
	}
	return nil
}

// ownsMemory reports whether a guarded writer may store in the ring's memory.
func (w *Writer) ownsMemory() bool {
	return w.guard.written.Load() == uint64(w.Position()) && w.guard.isMarked()
}

// RequestWake asks the other end for a wake-up after its next step. Look at the
// ring once more before going to sleep.
func (w *Writer) RequestWake() {
	if w.Verify() == nil {
		w.request()
	}
}

func (w *Writer) reserveGuarded(n int) ([]byte, error) {
	w.staged = -1
	if n < 0 || n > w.MaxPayload() {
		return nil, ErrTooLarge
	}
	if !w.ownsMemory() {
		return nil, ErrReplaced
	}
	length := uint64(n) + sumSize
	tail := w.slots.tail(w.Position())
	if span(length) > tail {
		if err := w.room(tail); err != nil {
			return nil, err
		}
		w.publishGuarded(flagSkip<<flagsShift, tail)
	}
	if err := w.room(span(length)); err != nil {
		return nil, err
	}
	w.staged = n
	return w.guard.buffer.sized(length)[:n:n], nil
}

func (w *Writer) commitGuarded(tag Tag, flags Flags, n int) {
	if n < 0 || n > w.staged || flags&^(More|Continued) != 0 {
		panic("ringbuf: Commit of more than was reserved, or with unknown flags")
	}
	w.staged = -1
	pos, length := w.Position(), uint64(n)+sumSize
	fields := uint64(flags)<<flagsShift | uint64(tag)<<tagShift | length
	private := w.guard.buffer.sized(length)
	sum := w.guard.sum(pos, stamp(pos)<<stampShift|fields, w.Bytes(), private[:n])
	binary.LittleEndian.PutUint64(private[n:], sum)
	room := w.slots.payload(pos, length)
	for piece := range slices.Chunk(private, guardedPiece) {
		if !w.ownsMemory() {
			break
		}
		room = room[copy(room, piece):]
	}
	w.publishGuarded(fields, span(length))
	atomicx.Store64(&w.bytes, w.bytes.Load()+uint64(n))
}

// publishGuarded is publish. In memory that was replaced, it moves only the private
// position, and so every later check fails.
func (w *Writer) publishGuarded(fields, length uint64) {
	next := w.Position() + Position(length)
	if !w.ownsMemory() {
		atomicx.Store64(&w.pos, uint64(next))
		return
	}
	// The header's store orders this before the record, so the reader never gets ahead of it.
	atomicx.Store64(w.guard.written, uint64(next))
	w.publish(fields, length)
}
