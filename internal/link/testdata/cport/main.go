// Command cport sends numbered messages through the C side of a link's FastPath while
// both ends switch paths and lose their connection, and fails if one is lost, repeated, late
// or damaged. A ring that is unmapped under C crashes it.
package main

/*
#cgo CFLAGS: -O2 -Wall -Werror -I${SRCDIR}/../../fastpath
#include "lease.h"

void spill(void *, uint64_t);

typedef struct { uint64_t next, wrong, in_ring, on_socket; } tally;

// Some are long, so that the socket fills in the middle of a frame.
static size_t size_of(uint64_t n) { return n % 1000 < 990 ? 8 + n % 8 : 100000 + n % 1000; }

static void fill(char *to, uint64_t n) {
	memset(to, (int) n, size_of(n));
	memcpy(to, &n, 8);
}

static void check(tally *t, const void *payload, size_t size) {
	static char want[1 << 17];
	fill(want, t->next);
	t->wrong += size != size_of(t->next++) || memcmp(payload, want, size) != 0;
}

static void on_message(void *context, uint8_t tag, const void *payload, size_t size) {
	check(context, payload, size);
	((tally *) context)->on_socket++;
}

static const xs_lease_callbacks callbacks = {spill, on_message};

// Both stay in C for long, so that switches find them inside a gate or a lease.

static inline xs_fast_result send_some(uintptr_t address, uint64_t *next) {
	struct xs_fast_path *fast = (void *) address;
	static char message[1 << 17];
	for (int i = 0; i < 2000; i++, ++*next) {
		void *room;
		xs_fast_result result = xs_fast_reserve(fast, size_of(*next), &room);
		if (result == XS_FAST_OK) {
			fill(room, *next);
			xs_fast_commit(fast, 0, size_of(*next));
		} else if (result == XS_FAST_CALL_GO) {
			fill(message, *next);
			result = xs_lease_send(&fast->lease, 0, (struct iovec){message, 3}, (struct iovec){message + 3, size_of(*next) - 3}, &callbacks, NULL);
		}
		if (result != XS_FAST_OK) return result;
	}
	return XS_FAST_OK;
}

static inline xs_fast_result receive_some(uintptr_t address, tally *t) {
	struct xs_fast_path *fast = (void *) address;
	for (int i = 0; i < 2000; i++, t->in_ring++) {
		xs_record record;
		xs_fast_result result = xs_fast_peek(fast, &record);
		if (result != XS_FAST_OK) return result;
		check(t, record.payload, record.length);
		xs_fast_advance(fast, &record);
	}
	return XS_FAST_OK;
}

static inline xs_fast_result read_some(uintptr_t address, tally *t) {
	struct xs_fast_path *fast = (void *) address;
	xs_fast_result result = XS_FAST_OK;
	for (int i = 0, count = 0; i < 100 && result == XS_FAST_OK; i++) {
		result = xs_lease_receive(&fast->lease, &callbacks, t, &count);
	}
	return result;
}
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/testkit/linktest"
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

func newNode(rank uint32) (*node.Node, modex.Record) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	self := modex.Record{Process: modex.Process{Rank: rank}, Guest: modex.ID{1}, Addrs: []netip.AddrPort{listener.Addr().(*net.TCPAddr).AddrPort()}}
	return must(node.New(node.Config{
		Self: self, Polled: true, Listeners: []net.Listener{listener}, Config: link.Config{Backends: linktest.Fixed{must(grant.OpenLocal())}, RingSize: 1 << 20},
	})), self
}

// fastPath is a number, or cgo would check the pointers in it while the link changes them.
func fastPath(l *link.Link) C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(l.FastPath()))) }

var (
	sender, receiver *link.Link
	spills           atomic.Uint32
)

// spill has no context from the sender, and the tally from the receiver, which writes credit.
//
//export spill
func spill(context unsafe.Pointer, unsent C.uint64_t) {
	spills.Add(1)
	if context == nil {
		sender.Conn().Spill(uint64(unsent))
	} else {
		receiver.Conn().Spill(uint64(unsent))
	}
}

func send(stop *atomic.Bool) (sent C.uint64_t) {
	for !stop.Load() {
		if C.send_some(fastPath(sender), &sent) != C.XS_FAST_CALL_GO {
			continue
		}
		m := link.Outgoing{Body: make([]byte, C.size_of(sent))}
		C.fill((*C.char)(unsafe.Pointer(&m.Body[0])), sent)
		for !ready(sender.TrySend(&m)) {
			sender.LendOut()
		}
		sender.LendOut()
		sent++
	}
	return sent
}

func receive(t *C.tally) {
	if C.read_some(fastPath(receiver), t) == C.XS_FAST_CALL_GO {
		receiver.Conn().Serve()
	} else if C.receive_some(fastPath(receiver), t) != C.XS_FAST_CALL_GO {
		return
	}
	defer receiver.Release()
	for range 100 {
		m, err := receiver.TryRecv()
		if !ready(err) {
			receiver.LendOut()
			receiver.LendIn()
			return
		}
		C.check(t, unsafe.Pointer(&m.Payload[0]), C.size_t(len(m.Payload)))
	}
}

func main() {
	nodeA, recordA := newNode(0)
	nodeB, recordB := newNode(1)
	sender, receiver = nodeA.Peer(recordB).Link, nodeB.Peer(recordA).Link
	must(0, sender.Upgrade(context.Background()))
	var stop atomic.Bool
	go func() {
		for i := range 100 {
			l := []*link.Link{sender, receiver}[i/4%2]
			if i%4 == 0 {
				must(0, l.Withdraw(context.Background()))
				// A small buffer makes partial writes common.
				must(0, unix.SetsockoptInt(int(sender.FastPath().Lease.Socket.Load()), unix.SOL_SOCKET, unix.SO_SNDBUF, 64<<10))
				time.Sleep(20 * time.Millisecond)
				linktest.Reset(l)
				time.Sleep(5 * time.Millisecond)
			}
			must(0, l.Upgrade(context.Background()))
		}
		stop.Store(true)
	}()
	var total atomic.Uint64
	go func() { total.Store(uint64(send(&stop))) }()

	var t C.tally
	for total.Load() == 0 || uint64(t.next) < total.Load() {
		receive(&t)
	}
	if inGo := t.next - t.in_ring - t.on_socket; t.wrong != 0 || t.in_ring == 0 || t.on_socket == 0 || inGo == 0 || spills.Load() == 0 {
		log.Fatalf("%+v; %d through Go, %d spills", t, inGo, spills.Load())
	}
	fmt.Println("ok")
}
