package ringbuf

import "sync/atomic"

// bell lets either end sleep. The sleeper calls RequestWake and then looks at
// the ring again; the other end changes the ring and then calls WakeWanted.
// Go's atomics are sequentially consistent, so one of the two sees the other.
type bell struct {
	own, peer   *atomic.Uint64 // each counts its end's requests
	asked, seen uint64
}

// RequestWake asks the other end for a wake-up after its next step. Look at the
// ring once more before going to sleep.
func (b *bell) RequestWake() {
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
	return true
}
