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
const apartSpan = 1 << 40

var (
	apartBase = 0x48<<40 + rand.Uint64N(apartSpan)&^(PageSize-1)
	apartUsed atomic.Uint64
)

// mapApart is mmap with a hint, which Linux ignores if the place is taken.
func mapApart(fd int, offset int64, size, prot int) ([]byte, error) {
	hint := apartBase + apartUsed.Add(uint64(size))%apartSpan - uint64(size)
	at, err := unix.MmapPtr(fd, offset, unsafe.Add(nil, uintptr(hint)), uintptr(size), prot, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(at), size), nil
}

func unmapApart(mem []byte) error {
	return unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(mem)), uintptr(len(mem)))
}
