package control

import (
	"io"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (s socket) Read(p []byte) (int, error) {
	n, _, errno := unix.Syscall(unix.SYS_READ, uintptr(s), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	if n == 0 && errno == 0 {
		return 0, io.EOF
	}
	return unlessBlocked(n, errno)
}

// Write is unix.SendmsgBuffers without its allocation.
func (s socket) Write(parts [][]byte) (int, error) {
	var vectors [maxParts]unix.Iovec
	message := unix.Msghdr{Iov: &vectors[0]}
	for i, part := range parts {
		vectors[i].Base = unsafe.SliceData(part)
		vectors[i].SetLen(len(part))
	}
	message.SetIovlen(len(parts))
	n, _, errno := unix.Syscall(unix.SYS_SENDMSG, uintptr(s), uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
	return unlessBlocked(n, errno)
}

func unlessBlocked(n uintptr, errno unix.Errno) (int, error) {
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN, unix.EINTR:
		return 0, nil
	}
	return 0, errno
}
