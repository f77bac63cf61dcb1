package ringbuf

import (
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// A record starts at a multiple of slotSize with one little-endian word,
//
//	bit 63      40 39   32 31   24 23       0
//	    | stamp   | flags |  tag  |  length |
//
// and the payload follows, so that a short message and the news of it arrive
// in one cache line. Records never wrap: a skip record fills the ring's tail.
//
// The reader polls the word at its position until that bears the position's
// stamp. Left-overs of earlier laps bear other stamps, unless they are payload
// that happens to match; the writer looks one slot ahead and clears those.
const (
	slotSize   = 64
	headerSize = 8
	firstLine  = slotSize - headerSize // bytes of payload beside the header

	lengthMask = 1<<24 - 1
	tagShift   = 24
	flagsShift = 32
	stampShift = 40
	stampMask  = 1<<24 - 1
	stampSet   = 1 << 23 // in every stamp, so that zeros are no record

	flagSkip = 4

	sumSize      = 8    // of the checksum that ends a guarded record's payload
	sumBlock     = 32   // the bytes that one step of the checksum takes in
	guardedPiece = 4096 // the most that a guarded writer copies after one check
)

// An end's state. The two words are two cache lines apart: the position changes
// often and is seldom read, and the wake-up request the reverse.
const (
	positionOffset = 0 // the reader's position with positionSet, or a guarded writer's without
	wakeOffset     = 128

	positionSet = 1 // so that wiped memory is not taken for position 0
)

func stamp(p Position) uint64 { return uint64(p)/slotSize&stampMask | stampSet }

// span is the room that a record takes.
func span(payload uint64) uint64 { return (headerSize + payload + slotSize - 1) &^ (slotSize - 1) }

// slots is a ring's data.
type slots struct {
	base unsafe.Pointer
	size uint64
}

func newSlots(data []byte) slots { return slots{unsafe.Pointer(&data[0]), uint64(len(data))} }

// tail is the room from p to the ring's end.
func (s slots) tail(p Position) uint64 { return s.size - uint64(p)&(s.size-1) }

func (s slots) header(p Position) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Add(s.base, uint64(p)&(s.size-1)))
}

// payload is the n bytes after the header at p. The caller checks that they fit.
func (s slots) payload(p Position, n uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(s.header(p)), headerSize)), n)
}

// copyFirstLine copies firstLine bytes in pieces, because a longer array would be copied by a
// call.
func copyFirstLine(to, from []byte) {
	t, f := (*[firstLine]byte)(to), (*[firstLine]byte)(from)
	*(*[16]byte)(t[0:]) = [16]byte(f[0:])
	*(*[16]byte)(t[16:]) = [16]byte(f[16:])
	*(*[16]byte)(t[32:]) = [16]byte(f[32:])
	*(*[8]byte)(t[48:]) = [8]byte(f[48:])
}

// A buffer is private memory that grows. It is no slice, because C must lay it out.
type buffer struct {
	base unsafe.Pointer
	size uint64
}

// sized returns the first n bytes. They are lost whenever the buffer has to grow.
func (b *buffer) sized(n uint64) []byte {
	if n > b.size {
		b.size = 1 << bits.Len64(n-1)
		b.base = unsafe.Pointer(unsafe.SliceData(make([]byte, b.size)))
	}
	return unsafe.Slice((*byte)(b.base), n)
}

func word(state []byte, offset int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&state[offset]))
}

func aligned(b []byte) bool { return uintptr(unsafe.Pointer(&b[0]))%8 == 0 }
