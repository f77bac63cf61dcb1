package xen

import (
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// When Xen saves a PV guest, it silently leaves out each page table that holds a
// page of another domain. Private memory in the same 2 MiB would come back as
// zeros. So grants are mapped in a stretch of addresses far from where Linux puts
// anything, and their loss is a SIGBUS and nothing else.
const isolatedSpan = 1 << 40

var (
	isolatedBase = 0x48<<40 + rand.Uint64N(isolatedSpan)&^(PageSize-1)
	isolatedUsed atomic.Uint64
)

// mapPages maps pages for this process alone: a forked child would keep them
// alive after its parent's death.
func mapPages(fd int, offset uint64, count, prot int) ([]byte, error) {
	size := uint64(count * PageSize)
	// Linux ignores the hint if the place is taken.
	hint := isolatedBase + isolatedUsed.Add(size)%isolatedSpan - size
	at, err := unix.MmapPtr(fd, int64(offset), unsafe.Add(nil, uintptr(hint)), uintptr(size), prot, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	mem := unsafe.Slice((*byte)(at), size)
	if err := unix.Madvise(mem, unix.MADV_DONTFORK); err != nil {
		return nil, errors.Join(err, unmapPages(mem))
	}
	return mem, nil
}

func unmapPages(mem []byte) error {
	return unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(mem)), uintptr(len(mem)))
}
