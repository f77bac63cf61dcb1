package grant

import (
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// wordsOf returns mem, which starts at a page boundary, as words. Both supported
// architectures are little-endian, as the format is.
func wordsOf(mem []byte) []atomic.Uint64 {
	return unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(unsafe.SliceData(mem))), len(mem)/wordSize)
}

func halvesOf(word *atomic.Uint64) (low, high *atomic.Uint32) {
	halves := (*[2]atomic.Uint32)(unsafe.Pointer(word))
	return &halves[0], &halves[1]
}

// A robustList is the kernel's robust_list_head, and its one entry. The kernel
// finds the futex at offset from the entry, so it follows no pointer that a
// peer could write.
type robustList struct {
	first, offset, pending uintptr
	entry                  uintptr
}

// holdRobustFutex makes word the calling thread's only robust futex, until the
// same thread calls release. The thread's ID is zero if the kernel refuses.
func holdRobustFutex(word *atomic.Uint32) (thread uint32, release func()) {
	// The C library, if there is one, has a list of its own.
	var previous, size uintptr
	if _, _, errno := unix.RawSyscall(unix.SYS_GET_ROBUST_LIST, 0, uintptr(unsafe.Pointer(&previous)), uintptr(unsafe.Pointer(&size))); errno != 0 {
		return 0, func() {}
	}
	var pinner runtime.Pinner
	list := new(robustList)
	pinner.Pin(list)
	head, entry := uintptr(unsafe.Pointer(list)), uintptr(unsafe.Pointer(&list.entry))
	*list = robustList{first: entry, offset: uintptr(unsafe.Pointer(word)) - entry, entry: head}
	if _, _, errno := unix.RawSyscall(unix.SYS_SET_ROBUST_LIST, head, size, 0); errno == 0 {
		thread = uint32(unix.Gettid())
	}
	return thread, func() {
		_, _, _ = unix.RawSyscall(unix.SYS_SET_ROBUST_LIST, previous, size, 0) // fails only if the first did
		pinner.Unpin()
	}
}
