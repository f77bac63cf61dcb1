//go:build !amd64 || race

package atomicx

import "sync/atomic"

// Store32 is v.Store(n), with release order.
func Store32(v *atomic.Uint32, n uint32) { v.Store(n) }

// Store64 is v.Store(n), with release order.
func Store64(v *atomic.Uint64, n uint64) { v.Store(n) }
