package vmnet

import (
	"sync/atomic"
	"unsafe"
)

const proofSize = 16

// A laneHeader starts the memory that one end of a Channel writes. It starts as
// zeros, and its words are little-endian.
type laneHeader struct {
	proof   [proofSize]byte // the random value
	written atomic.Uint64   // bytes, ever
	read    atomic.Uint64   // of the other lane
	closed  atomic.Uint32   // set after the last write
	blocked atomic.Uint32   // this end wants a signal when the other has read

	// The rest is for regions only.
	bell atomic.Uint32 // the number of the bit to set in this end's bell
	_    uint32
	// A caller names its process here, and stores the slot last.
	callerWord, callerSlot atomic.Uint64
}

// A lane is a header, and then a ring: byte n of the stream is at n modulo its length.
type lane struct {
	*laneHeader
	data []byte
}

// laneOf takes memory that is aligned to 8 bytes.
func laneOf(mem []byte) lane {
	return lane{(*laneHeader)(unsafe.Pointer(&mem[0])), mem[unsafe.Sizeof(laneHeader{}):]}
}
