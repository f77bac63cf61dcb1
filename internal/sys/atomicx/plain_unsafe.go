//go:build amd64 && !race

package atomicx

import (
	"sync/atomic"
	"unsafe"
)

// Go's compiler keeps a store in order with all other stores and with atomic
// loads, and the processor keeps it after whatever went before.

// Store32 is v.Store(n), with release order.
func Store32(v *atomic.Uint32, n uint32) { *(*uint32)(unsafe.Pointer(v)) = n }

// Store64 is v.Store(n), with release order.
func Store64(v *atomic.Uint64, n uint64) { *(*uint64)(unsafe.Pointer(v)) = n }
