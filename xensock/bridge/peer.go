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

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/modex"
)

// A peer is a link as C holds it.
type peer struct {
	link       *node.Peer
	sender     sender
	handle     cgo.Handle
	number     int                   // This is C's index for the peer.
	fast       runtime.Pinner        // It pins the link's FastPath.
	payload    runtime.Pinner        // It pins the message that C is reading.
	failure    atomic.Pointer[error] // The first error that the link gave.
	reportOnce sync.Once
}

var peers = struct {
	sync.Mutex
	byLink map[*node.Peer]*peer
	// vacant has the numbers of removed peers. With those in use, they run from 0 without a gap.
	vacant []int
}{byLink: map[*node.Peer]*peer{}}

// takeNumber returns a number that no peer has. The caller holds the mutex of peers.
func takeNumber() int {
	last := len(peers.vacant) - 1
	if last < 0 {
		return len(peers.byLink)
	}
	number := peers.vacant[last]
	peers.vacant = peers.vacant[:last]
	return number
}

// describe returns what C needs to use a link, and makes its peer on first use.
func describe(l *node.Peer) C.xs_described {
	peers.Lock()
	defer peers.Unlock()
	p := peers.byLink[l]
	if p == nil {
		p = &peer{link: l, number: takeNumber()}
		p.sender.outbox.Link = l.Link
		p.handle = cgo.NewHandle(p)
		peers.byLink[l] = p
		p.fast.Pin(l.FastPath())
	}
	record := l.Record
	name := C.xs_name{job: C.uint32_t(record.Process.Job), rank: C.uint32_t(record.Process.Rank)}
	near, awaited := rank.Self.Neighbour(record), rank.Self.MayBecomeNeighbour(record)
	return C.xs_described{
		peer:   C.xs_peer{name: name, near: C.bool(near), awaited: C.bool(awaited)},
		handle: C.uintptr_t(p.handle),
		number: C.size_t(p.number),
		fast:   unsafe.Pointer(l.FastPath()),
	}
}

func lookUp(handle C.uintptr_t) *peer { return cgo.Handle(handle).Value().(*peer) }

func bytesAt(p unsafe.Pointer, size C.size_t) []byte { return unsafe.Slice((*byte)(p), size) }

func (p *peer) status(err error) C.xs_status {
	switch {
	case err == nil:
		return C.XS_DONE
	case errors.Is(err, link.ErrNotReady):
		return C.XS_WAIT
	case errors.Is(err, link.ErrClosed):
		return C.XS_CLOSED
	}
	if p.failure.Load() == nil {
		cause := err // Only this copy escapes to the heap.
		p.failure.CompareAndSwap(nil, &cause)
	}
	// The end of a process of another job matters only if the two are still
	// connected. C finds that out, and calls xs_go_tell_failure.
	if p.link.Record.Process.Job == rank.Self.Process.Job {
		_ = p.reportFailure()
	}
	return C.XS_FAILED
}

// reportFailure tells the user of the link's failure once, and returns it, if there is one.
func (p *peer) reportFailure() error {
	cause := p.failure.Load()
	if cause == nil {
		return nil
	}
	p.reportOnce.Do(func() { rank.SayOf(p.link.Record, (*cause).Error()) })
	return *cause
}

//export xs_go_tell_failure
func xs_go_tell_failure(handle C.uintptr_t) C.xs_failure {
	cause := lookUp(handle).reportFailure()
	switch {
	case errors.Is(cause, link.ErrNotShared):
		return C.XS_NOT_SHARED
	case errors.Is(cause, link.ErrTimeout), errors.Is(cause, grant.ErrGuestGone):
		return C.XS_GUEST_SILENT
	}
	return C.XS_PEER_LOST
}

func (p *peer) release() {
	p.payload.Unpin()
	p.link.Release()
}

// drop takes the peer away from C.
func (p *peer) drop() {
	p.release()
	p.handle.Delete()
	p.fast.Unpin()
	peers.Lock()
	defer peers.Unlock()
	delete(peers.byLink, p.link)
	peers.vacant = append(peers.vacant, p.number)
}

//export xs_go_is_gone
func xs_go_is_gone(handle C.uintptr_t) C.bool { return lookUp(handle).link.Context().Err() != nil }

//export xs_go_remove_peer
func xs_go_remove_peer(handle C.uintptr_t) C.bool {
	p := lookUp(handle)
	forgotten := rank.Forget(p.link)
	if forgotten {
		p.drop()
	}
	return C.bool(forgotten)
}

//export xs_go_add_peer
func xs_go_add_peer(packed unsafe.Pointer, size C.size_t, description *C.char, out *C.xs_described, why *C.xs_reason) C.bool {
	record, err := modex.Unpack(bytesAt(packed, size), C.GoString(description))
	if err != nil {
		setReason(why, err.Error())
		return false
	}
	*out = describe(rank.Node.Expect(record))
	return true
}

//export xs_go_collect
func xs_go_collect() { rank.Node.Collect() }

//export xs_go_arrival
func xs_go_arrival(out *C.xs_described) C.bool {
	l := rank.Node.Arrival()
	if l != nil {
		*out = describe(l)
	}
	return l != nil
}

//export xs_go_why_far
func xs_go_why_far(why *C.xs_reason) C.bool {
	text, faulty := rank.WhyFar()
	setReason(why, text)
	return C.bool(faulty)
}
