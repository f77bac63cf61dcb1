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
//
// Private memory may take the place of writable pages, so those get page tables of their own.
const (
	isolatedSpan = 1 << 40
	tableSpan    = 2 << 20
)

var (
	isolatedBase = 0x48<<40 + rand.Uint64N(isolatedSpan)&^(PageSize-1)
	isolatedUsed atomic.Uint64
)

// isolatedAddress returns where to map size bytes.
func isolatedAddress(size uint64, access Access) uint64 {
	if access == ReadOnly {
		return isolatedBase + isolatedUsed.Add(size)%isolatedSpan - size
	}
	start := isolatedAddress(size+2*tableSpan, ReadOnly)
	return (start + tableSpan - 1) / tableSpan * tableSpan
}

// mapPages maps pages for this process alone: a forked child would keep them
// alive after its parent's death.
func mapPages(fd int, offset uint64, count, prot int, access Access) ([]byte, error) {
	size := uint64(count * PageSize)
	// Linux ignores the hint if the place is taken.
	hint := isolatedAddress(size, access)
	at, err := unix.MmapPtr(fd, int64(offset), unsafe.Add(nil, uintptr(hint)), uintptr(size), prot, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	mem := unsafe.Slice((*byte)(at), size)
	if err := unix.Madvise(mem, unix.MADV_DONTFORK); err != nil {
		return nil, errors.Join(err, Unmap(mem))
	}
	return mem, nil
}

// Unmap removes whatever is mapped at mem, which may be nil.
func Unmap(mem []byte) error {
	if mem == nil {
		return nil
	}
	return unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(mem)), uintptr(len(mem)))
}
