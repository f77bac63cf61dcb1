package measure

import (
	"sync/atomic"
	"unsafe"

	"github.com/xensock/xensock/grant"
)

// A floor's page holds a random value at 0, and the flag in a cache line of its own.
const flagOffset = 256

func flagIn(pages grant.Pages) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&pages.Bytes()[flagOffset]))
}
