package vmnet

import (
	"math/bits"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/granthook"
)

const (
	bellBits = 32
	allBits  = 1<<bellBits - 1
	// roundInterval is how often all entries are served unasked. That finds
	// callers that never knock, and makes up for a bell that was overwritten.
	roundInterval = time.Second
)

// A poller stands in for the interrupts that a region lacks. One goroutine polls
// the process's bell and its peers' lives, and serves the entries whose bit was
// rung, so that idle ones cost next to nothing. It ends with its last entry.
type poller struct {
	medium regionMedium
	bell   *atomic.Uint32
	pace   *pace
	asked  atomic.Uint32 // bits that this process has rung itself

	// The lock of pollers guards the rest, and the region's memory while entries are left.
	entries [bellBits][]*entry
	count   int
	nextBit uint32
	peers   map[granthook.Process]int // the entries of each that is not known to be dead
}

// An entry is a channel or a door. serve reports whether to call it again.
type entry struct {
	poller *poller
	bit    uint32
	peer   granthook.Process
	serve  func() (again bool)
}

var pollers = struct {
	sync.Mutex
	of map[granthook.Region]*poller
}{of: make(map[granthook.Region]*poller)}

// poll has serve called when the entry's bit is rung, or peer dies.
func (m regionMedium) poll(serve func() bool, peer granthook.Process) (*entry, error) {
	pollers.Lock()
	defer pollers.Unlock()
	p := pollers.of[m.region]
	if p == nil {
		pace, err := newPace()
		if err != nil {
			return nil, err
		}
		p = &poller{medium: m, bell: m.region.Bell(m.self), pace: pace, peers: make(map[granthook.Process]int)}
		pollers.of[m.region] = p
		go p.run()
	}
	e := &entry{p, p.nextBit % bellBits, peer, serve}
	p.entries[e.bit] = append(p.entries[e.bit], e)
	p.nextBit++
	p.count++
	p.peers[peer]++
	return e, nil
}

// expect has the entry served soon. It does no harm after close.
func (e *entry) expect() {
	e.poller.asked.Or(1 << e.bit)
	e.poller.pace.hurry(now())
}

// close does not wait for a serve that is running or about to.
func (e *entry) close() {
	pollers.Lock()
	defer pollers.Unlock()
	p := e.poller
	p.entries[e.bit] = slices.DeleteFunc(p.entries[e.bit], func(other *entry) bool { return other == e })
	p.peers[e.peer]--
	if p.peers[e.peer] <= 0 {
		delete(p.peers, e.peer)
	}
	p.count--
	if p.count == 0 {
		delete(pollers.of, p.medium.region)
		p.pace.interrupt()
	}
}

func (p *poller) run() {
	defer p.pace.close()
	var due []*entry
	var lastRoll, lastRound moment
	for {
		t, rung := now(), p.asked.Swap(0)
		if t.since(lastRound) >= roundInterval {
			lastRound, rung = t, allBits
		}
		pollers.Lock()
		if p.count == 0 {
			pollers.Unlock()
			return
		}
		if t.since(lastRoll) >= longestPause/2 {
			lastRoll = t
			if p.buryDead() {
				rung = allBits
			}
		}
		// Reading alone leaves the word in every guest's cache.
		if p.bell.Load() != 0 {
			rung |= p.bell.Swap(0)
		}
		for ; rung != 0; rung &= rung - 1 {
			due = append(due, p.entries[bits.TrailingZeros32(rung)]...)
		}
		pollers.Unlock()

		again := false
		for _, e := range due {
			if e.serve() {
				p.asked.Or(1 << e.bit)
				again = true
			}
		}
		clear(due)
		due = due[:0]
		if again {
			runtime.Gosched()
		} else {
			p.pace.pause()
		}
	}
}

// buryDead reports whether any peer has died since the last time.
func (p *poller) buryDead() bool {
	before := len(p.peers)
	for peer := range p.peers {
		if !p.medium.region.Alive(peer) {
			delete(p.peers, peer)
		}
	}
	return len(p.peers) < before
}
