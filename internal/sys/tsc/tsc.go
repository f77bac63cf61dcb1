// Package tsc measures the rate of this machine's time-stamp counter, which is
// also the counter of every guest that QEMU emulates here.
package tsc

import (
	"math"
	"sync"
	"time"
)

const (
	// interval makes the error of two readings, each under 100 ns, a few parts in a million.
	interval = 20 * time.Millisecond
	// attempts is enough for one of them to run without an interruption.
	attempts = 100
)

// KHz returns the counter's ticks in a millisecond. A busy machine does not change the answer.
var KHz = sync.OnceValue(func() uint64 {
	first := bestReading()
	time.Sleep(interval)
	last := bestReading()
	milliseconds := last.at.Sub(first.at).Seconds() * 1000
	return uint64(float64(last.ticks-first.ticks) / milliseconds)
})

// A reading pairs the clock with the counter, which had advanced by at most
// uncertainty ticks when the clock was read.
type reading struct {
	at                 time.Time
	ticks, uncertainty uint64
}

func bestReading() reading {
	best := reading{uncertainty: math.MaxUint64}
	for range attempts {
		before := counter()
		at := time.Now()
		if uncertainty := counter() - before; uncertainty < best.uncertainty {
			best = reading{at, before, uncertainty}
		}
	}
	return best
}
