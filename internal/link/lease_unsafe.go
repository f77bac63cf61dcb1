package link

import (
	"runtime"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"
)

// A lease lets C write and read a link's socket while the path is TCP; lease.h
// says how. A call into Go takes as long as a packet over loopback, as signals
// must be blocked around it. Each direction goes round by itself:
//
//	kept --Lend--> lent --C enters--> busy --C leaves--> lent --the link needs it--> kept
//
// So the link has the socket back at once while the rank computes.
type lease struct {
	In, Out atomic.Uint32
	Socket  uint32
	// Credit is what is left of the peer's window.
	Credit atomic.Uint64
	// Sent and Received count the bytes of the messages that C has moved.
	Sent, Received atomic.Uint64

	// These go with In: the wire's input, and the inbox's consumed.
	Input                  unsafe.Pointer
	Filled, Room, Consumed uint64
}

const (
	leaseKept = iota
	leaseLent
	leaseBusy
)

// Lend gives C each direction of the socket in which nothing is pending. It is
// for the goroutine that receives, after TryRecv has given ErrNotReady.
func (l *Link) Lend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lendOut()
	w, s := &l.wire, &l.port.Lease
	if !l.lendable() || l.in != TCP || s.In.Load() != leaseKept ||
		l.inbox.holding || len(l.inbox.frames) > 0 || len(l.receiver.partial) > 0 {
		return
	}
	l.lent.Pin(unsafe.SliceData(w.input))
	s.Input = unsafe.Pointer(unsafe.SliceData(w.input))
	s.Filled, s.Room, s.Consumed = uint64(len(w.input)), uint64(cap(w.input)), uint64(l.inbox.consumed)
	s.In.Store(leaseLent)
}

// LendOut is Lend for the goroutine that sends, and for its direction only.
func (l *Link) LendOut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lendOut()
}

func (l *Link) lendOut() {
	// Only once the direction is kept is it sure that no spill is to come.
	out := &l.port.Lease.Out
	if l.lendable() && l.out == TCP && out.Load() == leaseKept && l.spilled.Load() == nil && len(l.wire.output) == 0 {
		out.Store(leaseLent)
	}
}

func (l *Link) lendable() bool {
	_, polled := l.wire.channel.(polledChannel)
	return polled && !l.wire.deaf
}

// Serve deals with what C has read from the socket and cannot deal with.
func (l *Link) Serve() { l.serve() }

// Spill takes over the rest of a frame that C has begun to write, and so ends
// C's use of the socket.
func (l *Link) Spill(parts ...[]byte) {
	rest := slices.Concat(parts...)
	// The mutex comes last, as its holder may be waiting for C to leave.
	l.spilled.Store(&rest)
	l.port.Lease.Out.Store(leaseKept)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.takeOut()
}

// takeOut comes before each write to the channel, with the mutex held. C is
// inside for one system call at most.
func (l *Link) takeOut() {
	waitUntil(func() bool { return take(&l.port.Lease.Out) })
	if rest := l.spilled.Load(); rest != nil {
		l.spilled.Store(nil)
		if l.wire.channel != nil {
			l.wire.output = *rest
			l.watch()
		}
	}
}

// takeIn comes before each read, with the mutex held. It cannot wait, as C
// delivers messages from inside, and may then send through Go.
func (l *Link) takeIn() bool {
	s := &l.port.Lease
	if !take(&s.In) {
		return false
	}
	if s.Input != nil {
		s.Input = nil
		l.lent.Unpin()
		l.wire.input = l.wire.input[:s.Filled]
		l.inbox.unpaid, l.inbox.consumed = int(s.Consumed), 0
		l.repay(int(s.Consumed))
	}
	return true
}

// leases is the link's own part of its lease.
type leases struct {
	lent    runtime.Pinner
	spilled atomic.Pointer[[]byte]
}

func take(state *atomic.Uint32) bool {
	return state.Load() == leaseKept || state.CompareAndSwap(leaseLent, leaseKept)
}

func waitUntil(done func() bool) {
	for pause := time.Microsecond; !done(); pause = min(2*pause, 10*time.Millisecond) {
		time.Sleep(pause)
	}
}
