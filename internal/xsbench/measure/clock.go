package measure

import (
	"slices"
	"time"
)

var epoch = time.Now()

// now reads only the monotonic clock, which is half the work of time.Now.
var now = func() time.Duration { return time.Since(epoch) }

// clockStep is the usual distance between two readings that differ: the cost of
// reading the clock, or its resolution if that is coarser.
func clockStep() time.Duration {
	steps := make([]time.Duration, 0, 1001)
	start := now()
	for last := start; len(steps) < cap(steps) && last-start < 20*time.Millisecond; {
		if t := now(); t != last {
			steps, last = append(steps, t-last), t
		}
	}
	slices.Sort(steps)
	return steps[(len(steps)-1)/2]
}

// clockShare is how many of the clock's steps a timing must last where reading
// the clock adds to it.
const clockShare = 20

// batchFor returns how many steps make a sample. It is one wherever the clock
// can be read within the wait for a reply.
func batchFor(step, clock time.Duration) int {
	if 4*clock <= step {
		return 1
	}
	return int(min(clockShare*clock/max(step, 1)+1, maxBatch))
}
