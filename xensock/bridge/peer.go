package main

// #include "bridge.h"
import "C"

import (
	"errors"
	"runtime"
	"runtime/cgo"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/xensock/xensock/btl"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/modex"
)

// A peer is a link as C holds it.
type peer struct {
	link    *link.Link
	outbox  link.Outbox
	handle  cgo.Handle
	number  int            // C's index for it
	payload runtime.Pinner // holds the message that C is reading
	cause   atomic.Pointer[error]
	told    sync.Once
}

var peers = struct {
	sync.Mutex
	byLink map[*link.Link]*peer
}{byLink: map[*link.Link]*peer{}}

func describe(l *link.Link) C.xs_described {
	peers.Lock()
	defer peers.Unlock()
	p := peers.byLink[l]
	if p == nil {
		p = &peer{link: l, outbox: link.Outbox{Link: l}, number: len(peers.byLink)}
		p.handle = cgo.NewHandle(p)
		peers.byLink[l] = p
		pinned.Pin(l.Port())
	}
	record := l.Peer()
	name := C.xs_name{job: C.uint32_t(record.Process.Job), rank: C.uint32_t(record.Process.Rank)}
	return C.xs_described{
		peer:   C.xs_peer{name: name, near: component.Module(record) == btl.SharedMemory},
		handle: C.uintptr_t(p.handle),
		number: C.size_t(p.number),
		port:   unsafe.Pointer(l.Port()),
	}
}

func lookUp(handle C.uintptr_t) *peer { return cgo.Handle(handle).Value().(*peer) }

func bytes(p unsafe.Pointer, size C.size_t) []byte { return unsafe.Slice((*byte)(p), size) }

func (p *peer) status(err error) C.xs_status {
	switch {
	case err == nil:
		return C.XS_DONE
	case errors.Is(err, link.ErrNotReady):
		return C.XS_WAIT
	case errors.Is(err, link.ErrClosed):
		return C.XS_CLOSED
	}
	p.failed(err)
	return C.XS_FAILED
}

func (p *peer) release() {
	p.payload.Unpin()
	p.link.Release()
}

//export xs_go_add_peer
func xs_go_add_peer(packed unsafe.Pointer, size C.size_t, description *C.char, out *C.xs_described, why *C.xs_reason) C.bool {
	record, err := modex.Unpack(bytes(packed, size), C.GoString(description))
	if err != nil {
		explain(why, err.Error())
		return false
	}
	*out = describe(link.NodeOf(component).Link(record))
	return true
}

//export xs_go_arrival
func xs_go_arrival(out *C.xs_described) C.bool {
	l := link.NodeOf(component).Arrival()
	if l != nil {
		*out = describe(l)
	}
	return l != nil
}

//export xs_go_why_far
func xs_go_why_far(why *C.xs_reason) C.bool {
	text, faulty := component.WhyFar()
	explain(why, text)
	return C.bool(faulty)
}
