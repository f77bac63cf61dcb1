package main

// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/ringbuf"
)

// These move the messages that C cannot: those on TCP, and those split across a ring.

//export xs_go_poll
func xs_go_poll() { component.Node().Poll() }

//export xs_go_send
func xs_go_send(handle C.uintptr_t, out *C.xs_outgoing) C.xs_status {
	p := lookUp(handle)
	m := link.Outgoing{Tag: ringbuf.Tag(out.tag), Head: bytes(out.head, out.head_size), Body: bytes(out.body, out.body_size), Sent: int(out.sent)}
	err := p.link.TrySend(&m)
	out.sent = C.size_t(m.Sent)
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
	}
	return p.status(err)
}

//export xs_go_release
func xs_go_release(handle C.uintptr_t) { lookUp(handle).release() }
