package main

// #include <sys/uio.h>
// #include "bridge.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/ringbuf"
)

// These move the messages that C cannot: those that are split, and those
// that meet a link while it has the ring or the socket to itself.

//export xs_go_sockets
func xs_go_sockets() unsafe.Pointer {
	sockets := link.NodeOf(component).Sockets()
	pinned.Pin(sockets)
	return unsafe.Pointer(sockets)
}

// xs_go_alarm returns the descriptor of the node's alarm, or -1.
//
//export xs_go_alarm
func xs_go_alarm(why *C.xs_reason) C.int {
	fd, err := link.NodeOf(component).Alarm()
	if err != nil {
		explain(why, err.Error())
		return -1
	}
	return C.int(fd)
}

//export xs_go_urge
func xs_go_urge(handle C.uintptr_t) { lookUp(handle).link.Urge() }

//export xs_go_poll
func xs_go_poll() { link.NodeOf(component).Poll() }

//export xs_go_serve
func xs_go_serve(handle C.uintptr_t) { lookUp(handle).link.Serve() }

//export xs_go_spill
func xs_go_spill(handle C.uintptr_t, three *C.struct_iovec) {
	var parts [3][]byte
	for i, part := range unsafe.Slice(three, len(parts)) {
		parts[i] = bytes(part.iov_base, part.iov_len)
	}
	lookUp(handle).link.Spill(parts[:]...)
}

// xs_go_send sets viaGo while the outbox has the ring and the socket to itself.
//
//export xs_go_send
func xs_go_send(handle C.uintptr_t, request *C.xs_request, viaGo *C.bool) C.xs_status {
	p := lookUp(handle)
	var err error
	if request.kept {
		err = p.outbox.Outcome()
	} else {
		out := &request.message
		m := link.Outgoing{Tag: ringbuf.Tag(out.tag), Head: bytes(out.head, out.head_size), Body: bytes(out.body, out.body_size), Sent: int(request.sent)}
		var kept bool
		kept, err = p.outbox.Send(&m)
		request.sent, request.kept = C.size_t(m.Sent), C.bool(kept)
	}
	*viaGo = C.bool(errors.Is(p.outbox.Outcome(), link.ErrNotReady))
	p.link.LendOut()
	return p.status(err)
}

// xs_go_recv releases the last message and returns the next.
//
//export xs_go_recv
func xs_go_recv(handle C.uintptr_t, in *C.xs_incoming) C.xs_status {
	p := lookUp(handle)
	p.payload.Unpin()
	m, err := p.link.TryRecv()
	if err == nil {
		payload := unsafe.Pointer(unsafe.SliceData(m.Payload))
		p.payload.Pin(payload)
		*in = C.xs_incoming{payload: payload, size: C.size_t(len(m.Payload)), tag: C.uint8_t(m.Tag)}
	} else if errors.Is(err, link.ErrNotReady) {
		p.link.Lend()
	}
	return p.status(err)
}

//export xs_go_release
func xs_go_release(handle C.uintptr_t) { lookUp(handle).release() }
