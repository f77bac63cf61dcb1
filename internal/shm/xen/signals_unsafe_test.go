//go:build guests && long

package xen

import (
	"errors"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
)

// threadEvent is Linux's struct sigevent, as SIGEV_THREAD_ID uses it.
type threadEvent struct {
	_                      uint64
	signal, notify, thread int32
	_                      [44]byte
}

// signalThisThread sends a harmless signal at each interval, until stop is called. A
// timer's signal also arrives while the thread is in the kernel on the only CPU.
func signalThisThread(interval time.Duration) (stop func(), err error) {
	const toThread = 4
	event := threadEvent{signal: int32(unix.SIGURG), notify: toThread, thread: int32(unix.Gettid())}
	var timer int32
	if _, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer))); errno != 0 {
		return nil, errno
	}
	stop = func() { _, _, _ = unix.Syscall(unix.SYS_TIMER_DELETE, uintptr(timer), 0, 0) }
	step := unix.NsecToTimespec(int64(interval))
	period := unix.ItimerSpec{Interval: step, Value: step}
	if _, _, errno := unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(timer), 0, uintptr(unsafe.Pointer(&period)), 0, 0, 0); errno != 0 {
		stop()
		return nil, errno
	}
	return stop, nil
}

// MapUnderSignals is Map with signals that arrive for Time. For a process's first
// grant the kernel visits all its mappings, so Count more of them keep it there for long.
func (a *XenActor) MapUnderSignals(c XenCue, r *XenAnswer) error {
	mem, err := unix.Mmap(-1, 0, c.Count*shm.PageSize, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	for page := 0; page < c.Count; page += 2 {
		if err := unix.Mprotect(mem[page*shm.PageSize:][:shm.PageSize], unix.PROT_READ); err != nil {
			return err
		}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	stop, err := signalThisThread(2 * time.Millisecond)
	if err != nil {
		return err
	}
	time.AfterFunc(c.Time, stop)
	return errors.Join(a.Map(c, r), unix.Munmap(mem))
}
