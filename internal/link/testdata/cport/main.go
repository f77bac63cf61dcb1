// Command cport sends numbers through the C side of a link's Port while both
// ends switch paths, and fails if one is lost, repeated or late. A ring that is
// unmapped under C crashes it.
package main

/*
#cgo CFLAGS: -O2 -Wall -Werror -I${SRCDIR}/../..
#include <string.h>
#include "port.h"

// Both stay in C for long, so that switches find them inside a gate.

static xs_port_result send_some(void *port, uint64_t *next) {
	for (int i = 0; i < 10000; i++, ++*next) {
		void *room;
		xs_port_result result = xs_port_reserve(port, 8, &room);
		if (result != XS_PORT_OK) return result;
		memcpy(room, next, 8);
		xs_port_commit(port, 0, 8);
	}
	return XS_PORT_OK;
}

static xs_port_result receive_some(void *port, uint64_t *next, uint64_t *wrong) {
	for (int i = 0; i < 10000; i++, ++*next) {
		xs_record record;
		xs_port_result result = xs_port_peek(port, &record);
		if (result != XS_PORT_OK) return result;
		*wrong += record.length != 8 || memcmp(record.payload, next, 8) != 0;
		xs_port_advance(port, &record);
	}
	return XS_PORT_OK;
}
*/
import "C"

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/modex"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func ready(err error) bool {
	if errors.Is(err, link.ErrNotReady) {
		runtime.Gosched()
		return false
	}
	return must(true, err)
}

func newNode(rank uint32) (*link.Node, modex.Record) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	self := modex.Record{Process: modex.Process{Rank: rank}, Guest: modex.ID{1}, Addrs: []netip.AddrPort{listener.Addr().(*net.TCPAddr).AddrPort()}}
	return must(link.NewNode(link.Config{
		Self: self, Listeners: []net.Listener{listener}, Backends: []grant.Backend{must(grant.OpenLocal())}, RingSize: 1 << 20,
	})), self
}

func port(l *link.Link) unsafe.Pointer { return unsafe.Pointer(l.Port()) }

func main() {
	nodeA, recordA := newNode(0)
	nodeB, recordB := newNode(1)
	a, b := nodeA.Link(recordB), nodeB.Link(recordA)
	var stop atomic.Bool
	go func() {
		for i := range 100 {
			l := []*link.Link{a, b}[i/4%2]
			if i%4 == 0 {
				must(0, l.Withdraw(context.Background()))
			}
			must(0, l.Upgrade(context.Background()))
		}
		stop.Store(true)
	}()

	var sent C.uint64_t
	var total atomic.Uint64
	go func() {
		for !stop.Load() {
			if C.send_some(port(a), &sent) == C.XS_PORT_CALL_GO && ready(a.TrySend(&link.Outgoing{Body: binary.LittleEndian.AppendUint64(nil, uint64(sent))})) {
				sent++
			}
		}
		total.Store(uint64(sent))
	}()

	var received, wrong, inGo C.uint64_t
	for total.Load() == 0 || uint64(received) < total.Load() {
		if C.receive_some(port(b), &received, &wrong) != C.XS_PORT_CALL_GO {
			continue
		}
		for m, err := b.TryRecv(); ready(err); m, err = b.TryRecv() {
			if binary.LittleEndian.Uint64(m.Payload) != uint64(received) {
				wrong++
			}
			if received, inGo = received+1, inGo+1; inGo%100 == 0 {
				break
			}
		}
		b.Release()
	}
	if wrong != 0 || inGo == 0 || inGo == received {
		log.Fatalf("%d of %d numbers were wrong; %d came through Go", wrong, received, inGo)
	}
	fmt.Println("ok")
}
