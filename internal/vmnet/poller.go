package vmnet

import (
	"fmt"
	"math/bits"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/shm/region"
)

const (
	doorbellBits = 32
	allBits      = 1<<doorbellBits - 1
	// roundInterval is how often all entries are served unasked. That finds
	// diallers that send no request, and makes up for a doorbell that was overwritten.
	roundInterval = time.Second
)

// A poller stands in for the interrupts that a region lacks. One goroutine polls
// the process's doorbell and its peers' lives, and serves the entries whose bit was
// rung, so that idle ones cost next to nothing. It ends with its last entry.
type poller struct {
	transport regionTransport
	doorbell  *atomic.Uint32
	pacer     *pacer
	scheduled atomic.Uint32 // bits that this process has rung itself

	// The lock of pollers guards the rest, and the region's memory while entries are left.
	entries [doorbellBits][]*pollEntry
	count   int
	nextBit uint32
	peers   map[region.Process]int // the entries of each that is not known to be dead
}

// A pollEntry is a channel or an acceptor. serve reports whether to call it again.
type pollEntry struct {
	poller *poller
	bit    uint32
	peer   region.Process
	serve  func() (again bool)
}

// pollers has the poller of each region that has one.
var pollers = struct {
	sync.Mutex
	of map[region.Directory]*poller
}{of: make(map[region.Directory]*poller)}

// poll has serve called when the entry's bit is rung, or peer dies.
func (t regionTransport) poll(serve func() bool, peer region.Process) (*pollEntry, error) {
	pollers.Lock()
	defer pollers.Unlock()
	p := pollers.of[t.directory]
	if p == nil {
		pacer, err := newPacer()
		if err != nil {
			return nil, err
		}
		p = &poller{transport: t, doorbell: t.directory.Doorbell(t.directory.Self), pacer: pacer, peers: make(map[region.Process]int)}
		pollers.of[t.directory] = p
		go p.run()
	}
	e := &pollEntry{p, p.nextBit % doorbellBits, peer, serve}
	p.entries[e.bit] = append(p.entries[e.bit], e)
	p.nextBit++
	p.count++
	p.peers[peer]++
	return e, nil
}

// schedule has the entry served soon. It does no harm after close.
func (e *pollEntry) schedule() {
	e.poller.scheduled.Or(1 << e.bit)
	e.poller.pacer.speedUp(now())
}

// close does not wait for a serve that is running or about to.
func (e *pollEntry) close() {
	pollers.Lock()
	defer pollers.Unlock()
	p := e.poller
	p.entries[e.bit] = slices.DeleteFunc(p.entries[e.bit], func(other *pollEntry) bool { return other == e })
	p.peers[e.peer]--
	if p.peers[e.peer] <= 0 {
		delete(p.peers, e.peer)
	}
	p.count--
	if p.count == 0 {
		delete(pollers.of, p.transport.directory)
		p.pacer.interrupt()
	}
}

func (p *poller) run() {
	defer p.pacer.close()
	var due []*pollEntry
	var lastLifeCheck, lastRound timestamp
	for {
		t := now()
		rung := p.scheduled.Swap(0)
		if t.since(lastRound) >= roundInterval {
			lastRound = t
			rung = allBits
		}
		pollers.Lock()
		if p.count == 0 {
			pollers.Unlock()
			return
		}
		if t.since(lastLifeCheck) >= longestPause/2 {
			lastLifeCheck = t
			if p.dropDeadPeers() {
				rung = allBits
			}
		}
		// Reading alone leaves the word in every guest's cache.
		if p.doorbell.Load() != 0 {
			rung |= p.doorbell.Swap(0)
		}
		for ; rung != 0; rung &= rung - 1 {
			due = append(due, p.entries[bits.TrailingZeros32(rung)]...)
		}
		pollers.Unlock()

		again := false
		for _, e := range due {
			if e.serve() {
				p.scheduled.Or(1 << e.bit)
				again = true
			}
		}
		clear(due)
		due = due[:0]
		if again {
			runtime.Gosched()
		} else {
			p.pacer.pause()
		}
	}
}

// dropDeadPeers reports whether any peer has died since the last time.
func (p *poller) dropDeadPeers() bool {
	before := len(p.peers)
	for peer := range p.peers {
		if !p.transport.directory.Alive(peer) {
			delete(p.peers, peer)
		}
	}
	return len(p.peers) < before
}

const (
	// A poller pauses for an eighth of the time that it has been idle, within these.
	shortestPause = 20 * time.Microsecond
	longestPause  = 20 * time.Millisecond
	// busyLag is the shortest pause, and the time that a thread takes to wake.
	busyLag = 100 * time.Microsecond

	// Bytes that follow others within burstGap, on one channel and in one
	// direction, are traffic. Lone ones count only after loneGap without any, or
	// the pings of a thousand idle links would keep the poller at full speed.
	burstGap = 200 * time.Millisecond
	loneGap  = time.Second
)

// A timestamp is a monotonic time that fits in a word. Zero is long ago.
type timestamp int64

var longAgo = time.Now().Add(-time.Hour)

func now() timestamp                                   { return timestamp(time.Since(longAgo)) }
func (t timestamp) since(then timestamp) time.Duration { return time.Duration(t - then) }

// A pacer times a poller's pauses, without holding a thread.
//
// Go's timers are a millisecond late in a process that is idle, and its poller
// is consulted only every ten in one that is busy. So a short pause ends with a
// timerfd or a deadline on it, whichever is noticed first. A long one does
// without the deadline, which would triple the cost of being idle.
type pacer struct {
	busy, lone  atomic.Int64 // timestamps
	length      atomic.Int64 // of the latest pause
	interrupted atomic.Bool

	// Only the poller's goroutine uses these, except that anyone may set the timer's deadline.
	timer *os.File
	raw   syscall.RawConn
	armed bool
	await func(fd uintptr) bool // is made once, so that a pause allocates nothing
}

func newPacer() (*pacer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, advice.Explain(fmt.Errorf("cannot make a timer to poll the region by: %w", err))
	}
	p := &pacer{timer: os.NewFile(uintptr(fd), "timerfd")}
	p.raw, _ = p.timer.SyscallConn() // fails only for a nil file
	if err := p.timer.SetReadDeadline(time.Time{}); err != nil {
		p.close()
		return nil, fmt.Errorf("cannot make a timer to poll the region by: %w", err)
	}
	p.await = p.arm
	return p, nil
}

// traffic notes that bytes have moved. last is when they did before, on that channel.
func (p *pacer) traffic(last *timestamp) {
	t := now()
	urgent := t.since(*last) < burstGap
	if !urgent {
		lastLone := timestamp(p.lone.Swap(int64(t)))
		urgent = t.since(lastLone) >= loneGap
	}
	if urgent {
		p.speedUp(t)
	}
	*last = t
}

// speedUp makes the pauses short again, from the present one on.
func (p *pacer) speedUp(t timestamp) {
	p.busy.Store(int64(t))
	if time.Duration(p.length.Load()) > shortestPause {
		p.interrupt()
	}
}

// interrupt ends the present or the next pause.
func (p *pacer) interrupt() {
	if !p.interrupted.Swap(true) {
		_ = p.timer.SetReadDeadline(longAgo) // fails only after close
	}
}

func (p *pacer) pause() {
	busy := p.busy.Load()
	length := min(max(now().since(timestamp(busy))/8, shortestPause), longestPause)
	p.length.Store(int64(length))
	var deadline time.Time
	if length < longestPause/4 {
		deadline = time.Now().Add(length)
	}
	_ = p.timer.SetReadDeadline(deadline) // newPacer has seen it work
	// Either speedUp sees the new length, or this sees the new timestamp.
	interrupted := p.interrupted.Swap(false)
	if interrupted || (length > shortestPause && p.busy.Load() != busy) {
		return
	}
	p.armed = false
	_ = p.raw.Read(p.await) // the deadline is as good as the timer
	p.interrupted.Store(false)
}

// arm is called once before the wait, and once after.
func (p *pacer) arm(fd uintptr) (done bool) {
	if p.armed {
		return true
	}
	p.armed = true
	setTimer(fd, time.Duration(p.length.Load()))
	return false
}

func (p *pacer) close() { p.timer.Close() }
