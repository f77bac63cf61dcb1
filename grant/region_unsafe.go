package grant

import (
	"sync/atomic"
	"unsafe"
)

// wordsOf returns mem, which starts at a page boundary, as words. Both supported
// architectures are little-endian, as the format is.
func wordsOf(mem []byte) []atomic.Uint64 {
	return unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(unsafe.SliceData(mem))), len(mem)/wordSize)
}
