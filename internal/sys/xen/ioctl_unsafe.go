package xen

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The arguments of the ioctls, as in the kernel's xen/*.h for 64-bit machines.
type (
	allocArg struct {
		domain Domain
		flags  uint16
		count  uint32
		offset uint64
		refs   [1]Ref // the first of count
	}
	// rangeArg serves both DEALLOC_GREF and UNMAP_GRANT_REF.
	rangeArg struct {
		offset uint64
		count  uint32
	}
	notifyArg struct {
		offset uint64
		action uint32
		port   Port
	}
	foreignRef struct {
		domain uint32
		ref    Ref
	}
	mapArg struct {
		count  uint32
		_      uint32
		offset uint64
		refs   [1]foreignRef // the first of count
	}
	// copySegment has each of its unions in the one form that is used.
	copySegment struct {
		ref    Ref
		offset uint16
		domain Domain
		dest   *byte
		length uint16
		flags  uint16
		status Status
	}
	copyArg struct {
		count    uint32
		segments *copySegment
	}
	bindArg struct {
		domain uint32
		port   Port
	}
)

// A request is an ioctl number.
type request uintptr

const (
	allocGref       = request(unsafe.Sizeof(allocArg{})<<16 | 'G'<<8 | 5)
	deallocGref     = request(unsafe.Sizeof(rangeArg{})<<16 | 'G'<<8 | 6)
	setUnmapNotify  = request(unsafe.Sizeof(notifyArg{})<<16 | 'G'<<8 | 7)
	mapGrantRef     = request(unsafe.Sizeof(mapArg{})<<16 | 'G'<<8)
	unmapGrantRef   = request(unsafe.Sizeof(rangeArg{})<<16 | 'G'<<8 | 1)
	grantCopy       = request(unsafe.Sizeof(copyArg{})<<16 | 'G'<<8 | 8)
	bindInterdomain = request(unsafe.Sizeof(bindArg{})<<16 | 'E'<<8 | 1)
	bindUnboundPort = request(unsafe.Sizeof(uint32(0))<<16 | 'E'<<8 | 2)
	notifyPort      = request(unsafe.Sizeof(Port(0))<<16 | 'E'<<8 | 4)

	notifyClearByte = 1
	notifySendEvent = 2
	copyFromGrant   = 1
)

func ioctl[T any](fd int, req request, arg *T) (uintptr, error) {
	r, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(req), uintptr(unsafe.Pointer(arg)))
	if errno != 0 {
		return 0, errno
	}
	return r, nil
}

// notify does not sleep, so the scheduler need not hear of it.
func notify(fd int, port Port) {
	// It fails only for a port that fd does not own.
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), uintptr(notifyPort), uintptr(unsafe.Pointer(&port)))
}

// unmask does not sleep either.
func unmask(fd int, ports []byte) unix.Errno {
	_, _, errno := unix.RawSyscall(unix.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(ports))), uintptr(len(ports)))
	return errno
}

// readReady reads a descriptor that does not block.
func readReady(fd int, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// pollRaw waits for either descriptor to be readable, without telling Go's
// scheduler. Any signal ends it, that of preemption or of the garbage collector
// included.
func pollRaw(first, second int, limit time.Duration) (firstReady, secondReady bool) {
	fds := [...]unix.PollFd{{Fd: int32(first), Events: unix.POLLIN}, {Fd: int32(second), Events: unix.POLLIN}}
	timeout := unix.NsecToTimespec(limit.Nanoseconds())
	// After a failure neither is ready.
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds)), uintptr(len(fds)), uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	return fds[0].Revents != 0, fds[1].Revents != 0
}

// epollControl does not sleep.
func epollControl(epoll, op, fd int, event unix.EpollEvent) unix.Errno {
	_, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(epoll), uintptr(op), uintptr(fd), uintptr(unsafe.Pointer(&event)), 0, 0)
	return errno
}

// epollReady returns the events that are there already.
func epollReady(epoll uintptr, room []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(unsafe.SliceData(room))), uintptr(len(room)), 0, 0, 0)
	if errno != 0 {
		return nil
	}
	return room[:n]
}

// newAllocArg returns an argument that has room for count refs, and those refs.
func newAllocArg(count int) (*allocArg, []Ref) {
	arg := withRoom[allocArg](count)
	return arg, unsafe.Slice(&arg.refs[0], count)
}

// newMapArg is newAllocArg for mapArg.
func newMapArg(count int) (*mapArg, []foreignRef) {
	arg := withRoom[mapArg](count)
	return arg, unsafe.Slice(&arg.refs[0], count)
}

// withRoom returns a T that is followed by spare words.
func withRoom[T allocArg | mapArg](spare int) *T {
	var t T
	words := make([]uint64, int(unsafe.Sizeof(t))/8+spare)
	return (*T)(unsafe.Pointer(&words[0]))
}
