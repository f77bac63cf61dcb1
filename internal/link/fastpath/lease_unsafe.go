package fastpath

import (
	"sync/atomic"
	"unsafe"
)

// A Lease lets C write and read a link's socket while the path is TCP. A call into Go
// takes as long as a packet over loopback, because signals must be blocked around it.
// Each direction goes through these states by itself:
//
//	kept --Go lends--> lent --C enters--> busy --C leaves--> lent --Go reclaims--> kept
//
// C is busy only during a call, so Go has the socket back at once while the rank computes.
type Lease struct {
	In, Out atomic.Uint32
	Socket  atomic.Uint32 // changes only while both directions are kept
	// Credit is what is left of the peer's window.
	Credit atomic.Uint64
	// Sent and Received count the bytes of messages on TCP, whether Go or C moved them.
	Sent, Received atomic.Uint64
	// Read counts the bytes of all frames that have been read. Acknowledged is the peer's
	// count, as it has last told it. The side that holds In changes them.
	Read, Acknowledged atomic.Uint64

	// The side that holds Out owns these: the circular log of the bytes that are not
	// acknowledged, whose size is a power of two, and the count of all bytes ever put there.
	Log             unsafe.Pointer
	LogSize, Logged uint64
	// That side also owns Origin, which is an offset that falls at the start of Log, and Told,
	// which is the value of Read in the last Ack. An empty log begins again at its start,
	// where the memory is likeliest to be in the processor's cache.
	Origin, Told uint64

	// The side that holds In owns these: the buffer for input, and the number of bytes
	// that have been consumed but not repaid.
	Input                  unsafe.Pointer
	Filled, Room, Consumed uint64
}

// The states of a direction of a Lease.
const (
	Kept = iota
	Lent
	Busy
)

// Reclaim makes a direction Kept, and reports false if it cannot because C is busy.
func Reclaim(direction *atomic.Uint32) bool {
	return direction.Load() == Kept || direction.CompareAndSwap(Lent, Kept)
}
