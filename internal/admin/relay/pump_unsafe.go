package relay

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// transfer reads or writes a socket that never blocks, without telling Go's runtime. During a
// system call as long as a large copy, the runtime would wake another thread to take over, and
// then its monitor every 20 µs, on what may be the guest's only CPU.
func transfer(call, fd uintptr, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
