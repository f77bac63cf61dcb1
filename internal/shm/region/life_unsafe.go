package region

import (
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm/region/alloc"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// lifeEnded is FUTEX_OWNER_DIED.
const lifeEnded = 1 << 30

// signalsOf returns the two halves of a process's signal word.
func signalsOf(t *alloc.Tables, id layout.ProcessID) (life, doorbell *atomic.Uint32) {
	halves := (*[2]atomic.Uint32)(unsafe.Pointer(&t.Words[layout.ProcessAt(id)+layout.SignalsOffset]))
	return &halves[0], &halves[1]
}

// showLife has the kernel set lifeEnded in this process's slot when it dies, which
// other guests can see although they cannot see its locks. The word is a robust futex,
// held by a thread that does nothing else until the back end closes. It runs within use.
func (b *Backend) showLife() {
	if b.endLife != nil {
		return
	}
	life, _ := signalsOf(b.client.Tables, b.client.Process.ID)
	holder, stop := make(chan uint32), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread, release := holdRobustFutex(life)
		holder <- thread
		<-stop
		release()
		close(holder)
	}()
	b.endLife = func() {
		close(stop)
		<-holder
	}
	thread := <-holder
	life.Store(thread)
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
	_, _, errno := unix.RawSyscall(unix.SYS_GET_ROBUST_LIST, 0, uintptr(unsafe.Pointer(&previous)), uintptr(unsafe.Pointer(&size)))
	if errno != 0 {
		return 0, func() {}
	}
	var pinner runtime.Pinner
	list := new(robustList)
	pinner.Pin(list)
	head, entry := uintptr(unsafe.Pointer(list)), uintptr(unsafe.Pointer(&list.entry))
	*list = robustList{first: entry, offset: uintptr(unsafe.Pointer(word)) - entry, entry: head}
	_, _, errno = unix.RawSyscall(unix.SYS_SET_ROBUST_LIST, head, size, 0)
	if errno == 0 {
		thread = uint32(unix.Gettid())
	}
	return thread, func() {
		_, _, _ = unix.RawSyscall(unix.SYS_SET_ROBUST_LIST, previous, size, 0) // fails only if the first did
		pinner.Unpin()
	}
}
