package link

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// A spin lasts about as long as it takes to wake a peer that has gone to
	// sleep. Were it shorter, two ends that once slept would never stop.
	minSpin, maxSpin = 80 * time.Microsecond, 2 * time.Millisecond
	// spinPerWake is that time, in units of what the waker's system call costs.
	spinPerWake = 16

	// pollsPerLook is how many polls go between two looks at the clock.
	pollsPerLook = 64
	// selfish is how long to spin before yielding, where other goroutines have
	// other threads to run on. A yield would wake one of those.
	selfish = 20 * time.Microsecond

	// After n failures in a row, the next 2^(n-1) - 1 waits do not spin.
	maxFailures = 10
	// With one P, Go looks at the network only when nothing can run. So one wait
	// in this many goes to sleep regardless.
	fairness = 4096
)

// cheapestWake is the shortest time that this process has taken to wake a peer.
var cheapestWake atomic.Int64

func noteWake(took time.Duration) {
	if least := cheapestWake.Load(); least == 0 || int64(took) < least {
		cheapestWake.Store(int64(took))
	}
}

// A Spinner polls briefly on behalf of a waiter, for as long as that has been
// paying. It does not pay when the peer is idle, or needs this very core. A
// Spinner is for one goroutine at a time, and its zero value is ready.
type Spinner struct {
	least    time.Duration // the least time for a spin, if above minSpin
	failures uint8
	rest     uint16 // waits to sit out
	spins    uint16
	alone    bool // GOMAXPROCS was 1 when last seen
}

// Spin polls ready, and reports whether it came true.
func (s *Spinner) Spin(ready func() bool) bool {
	if s.rest > 0 {
		s.rest--
		return false
	}
	if s.spins++; s.spins%fairness == 1 {
		s.alone = runtime.GOMAXPROCS(0) == 1
	} else if s.spins%fairness == 0 && s.alone {
		return false
	}
	if s.poll(ready) {
		s.failures = 0
		return true
	}
	s.rest = 1<<s.failures - 1
	s.failures = min(s.failures+1, maxFailures-1)
	return false
}

func (s *Spinner) poll(ready func() bool) bool {
	var start time.Time
	for {
		for range pollsPerLook {
			if ready() {
				return true
			}
		}
		if start.IsZero() {
			start = time.Now()
		}
		spent := time.Since(start)
		if spent > min(max(minSpin, s.least, spinPerWake*time.Duration(cheapestWake.Load())), maxSpin) {
			return false
		} else if s.alone || spent > selfish {
			runtime.Gosched()
		}
	}
}
