// Package ntcopy copies large pieces into a ring that another core reads.
//
// Where the two cores share a cache, an ordinary copy is the fastest by far.
// Where they do not, stores that bypass the caches are about twice as fast. A
// guest cannot see which is so, and it changes as the host moves its CPUs. So a
// Copier times both. xensock/cache.c does that for C's messages, and says why
// the two use different measures.
package ntcopy

import "time"

const (
	// minTimed is the smallest piece that is worth reading the clock for.
	minTimed = 16 << 10

	// A cycle is so many laps of the ring. It ends with a trial of the other way.
	cycle     = 96
	usualLap  = cycle - 3 // times the usual way
	settleLap = cycle - 2 // puts the caches into their state for the other way
	trialLap  = cycle - 1 // times the other way
)

// A Copier is for one ring, and one goroutine at a time. Its zero value is ready.
type Copier struct {
	bypassing    bool // the usual way is to bypass the caches
	lap, inLap   int  // the lap of the cycle, and the bytes copied in it
	usual, trial tally
}

type tally struct {
	time  time.Duration
	bytes int
}

func (t tally) perByte() float64 { return float64(t.time) / float64(t.bytes) }

// Copy fills to, which lies in a ring of the given size, from the start of from.
func (c *Copier) Copy(to, from []byte, ring int) {
	from = from[:len(to)]
	if !canBypass || len(to) < minTimed {
		copy(to, from)
		return
	}
	var start time.Time
	if c.lap >= usualLap {
		start = time.Now()
	}
	inTrial := c.lap >= settleLap
	if c.bypassing != inTrial {
		bypass(to, from)
	} else {
		copy(to, from)
	}
	var took time.Duration
	if c.lap >= usualLap {
		took = time.Since(start)
	}
	c.count(len(to), took, ring)
}

func (c *Copier) count(bytes int, took time.Duration, ring int) {
	switch c.lap {
	case usualLap:
		c.usual = tally{c.usual.time + took, c.usual.bytes + bytes}
	case trialLap:
		c.trial = tally{c.trial.time + took, c.trial.bytes + bytes}
	}
	c.inLap += bytes
	if c.inLap < ring {
		return
	}
	c.lap++
	c.inLap = 0
	if c.lap == cycle {
		trialWon := c.trial.perByte() < 0.8*c.usual.perByte()
		*c = Copier{bypassing: c.bypassing != trialWon}
	}
}
