package linktest

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/link"
)

// Reset makes the kernel reset a link's connection, and drop all that it holds of it in
// either direction. The link must have a connection that nothing else is replacing.
func Reset(l *link.Link) {
	// A socket that is connected to AF_UNSPEC gives up its connection.
	var nowhere unix.RawSockaddr
	_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(l.FastPath().Lease.Socket.Load()), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
}
