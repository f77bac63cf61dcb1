package scribble

import (
	"sync/atomic"
	"unsafe"
)

const wordSize = 8

func wordsOf(mem []byte) []atomic.Uint64 {
	return unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(&mem[0])), len(mem)/wordSize)
}
