package xen

import (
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

// mapIsolated is mmap with a hint, which Linux ignores if the place is taken.
func mapIsolated(fd int, offset int64, size, prot int) ([]byte, error) {
	hint := isolatedBase + isolatedUsed.Add(uint64(size))%isolatedSpan - uint64(size)
	at, err := unix.MmapPtr(fd, offset, unsafe.Add(nil, uintptr(hint)), uintptr(size), prot, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(at), size), nil
}

func unmapIsolated(mem []byte) error {
	return unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(mem)), uintptr(len(mem)))
}
