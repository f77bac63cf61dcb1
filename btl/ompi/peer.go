package main

// #include "bridge.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/cgo"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/modex"
)

// A peer is a link as C holds it.
type peer struct {
	link    *link.Link
	outbox  link.Outbox
	handle  cgo.Handle
	payload runtime.Pinner // holds the message that C is reading
	cause   atomic.Pointer[error]
	told    sync.Once
}

var peers = struct {
	sync.Mutex
	byLink map[*link.Link]*peer
}{byLink: map[*link.Link]*peer{}}

func describe(l *link.Link) C.xs_peer {
	peers.Lock()
	defer peers.Unlock()
	p := peers.byLink[l]
	if p == nil {
		p = &peer{link: l, outbox: link.Outbox{Link: l}}
		p.handle = cgo.NewHandle(p)
		peers.byLink[l] = p
		pinned.Pin(l.Port())
	}
	record := l.Peer()
	return C.xs_peer{
		link: C.uintptr_t(p.handle), port: unsafe.Pointer(l.Port()), module: modules[component.Module(record)],
		job: C.uint32_t(record.Process.Job), rank: C.uint32_t(record.Process.Rank),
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
func xs_go_add_peer(packed unsafe.Pointer, size C.size_t, rank C.uint32_t, host *C.char, out *C.xs_peer) C.bool {
	record, err := modex.Unpack(bytes(packed, size), fmt.Sprintf("rank %d on %s", rank, C.GoString(host)))
	if err == nil {
		*out = describe(link.NodeOf(component).Link(record))
	}
	return succeeded(err)
}

//export xs_go_del_peer
func xs_go_del_peer(handle C.uintptr_t) {
	if l := lookUp(handle).link; l.Status().Path == link.Pending {
		component.Outbid(l.Peer())
	}
}

//export xs_go_arrival
func xs_go_arrival(out *C.xs_peer) C.bool {
	l := link.NodeOf(component).Arrival()
	if l != nil {
		*out = describe(l)
	}
	return l != nil
}
