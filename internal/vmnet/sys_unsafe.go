package vmnet

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const proofSize = 16

// A pipeHeader starts the memory that one end of a Channel writes. It starts as
// zeros, and its words are little-endian.
type pipeHeader struct {
	proof   [proofSize]byte // the random value
	written atomic.Uint64   // bytes, ever
	read    atomic.Uint64   // of the other pipe
	closed  atomic.Uint32   // set after the last write
	blocked atomic.Uint32   // this end wants a signal when the other has read

	// The rest is for regions only.
	doorbell atomic.Uint32 // the number of the bit to set in this end's doorbell
	_        uint32
	// A dialler names its process here, and stores the slot last.
	diallerWord, diallerSlot atomic.Uint64
}

// A pipe is a header, and then a ring: byte n of the stream is at n modulo its length.
type pipe struct {
	*pipeHeader
	data []byte
}

// pipeOf takes memory that is aligned to 8 bytes.
func pipeOf(mem []byte) pipe {
	return pipe{(*pipeHeader)(unsafe.Pointer(&mem[0])), mem[unsafe.Sizeof(pipeHeader{}):]}
}

// setTimer starts a timerfd. It does not tell Go's scheduler, which would wake
// its monitor thread, and so double what an idle poller costs.
func setTimer(fd uintptr, after time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(after.Nanoseconds())}
	// It fails only for what is no timer, or no time.
	_, _, _ = unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, fd, 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
}
