package ringbuf

import "sync/atomic"

// A bell lets either end sleep. The sleeper calls RequestWake and then looks at the ring
// again. The other end changes the ring and then calls WakeWanted. Go's atomics are
// sequentially consistent, so at least one of the two sees what the other has done.
type bell struct {
	own, peer   *atomic.Uint64 // are shared; each counts its end's requests, or is 0 if the last was taken back
	asked, seen uint64         // are this end's private copies of own and peer
}

func (b *bell) request() {
	b.asked++
	b.own.Store(b.asked)
}

// WakeWanted reports, once for each request, that the other end may be asleep.
// Waking it is the caller's job.
func (b *bell) WakeWanted() bool {
	request := b.peer.Load()
	if request == b.seen {
		return false
	}
	b.seen = request
	return request != 0
}
