package sever

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Reset sends RST, and leaves the socket as if one had come, but with nothing left to read.
func (s Socket) Reset() error {
	nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(s), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
	if errno != 0 {
		return errno
	}
	return nil
}
