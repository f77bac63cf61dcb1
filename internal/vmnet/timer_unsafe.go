package vmnet

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// setTimer starts a timerfd. It does not tell Go's scheduler, which would wake
// its monitor thread, and so double what an idle poller costs.
func setTimer(fd uintptr, after time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(after.Nanoseconds())}
	// It fails only for what is no timer, or no time.
	_, _, _ = unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, fd, 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
}
