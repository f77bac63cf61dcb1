package measure

import (
	"maps"
	"math"
	"slices"
	"time"
)

// A histogram counts positive values to within 0.05%, so that a run of any
// length fits in little memory.
type histogram struct {
	bins  map[uint32]int // by the leading bits of a float32
	count int
}

const (
	droppedBits = 13
	// minTail is how many samples must lie beyond a percentile for it to be given.
	minTail = 10
)

func (h *histogram) add(value float64) {
	h.addTo((math.Float32bits(float32(value))+1<<(droppedBits-1))>>droppedBits, 1)
}

func (h *histogram) addTo(bin uint32, count int) {
	if h.bins == nil {
		h.bins = map[uint32]int{}
	}
	h.bins[bin] += count
	h.count += count
}

func (h *histogram) merge(other histogram) {
	for bin, count := range other.bins {
		h.addTo(bin, count)
	}
}

// below returns the value that has the given number of samples beyond it.
func (h *histogram) below(beyond int) float64 {
	for _, bin := range slices.Backward(slices.Sorted(maps.Keys(h.bins))) {
		beyond -= h.bins[bin]
		if beyond < 0 {
			return float64(math.Float32frombits(bin << droppedBits))
		}
	}
	return 0
}

func (h *histogram) median() float64 { return h.below(h.count / 2) }

// tail returns the value that one sample in n exceeds, or 0 if there are too few to tell.
func (h *histogram) tail(n int) float64 {
	if h.count/n < minTail {
		return 0
	}
	return h.below(h.count / n)
}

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
			steps = append(steps, t-last)
			last = t
		}
	}
	slices.Sort(steps)
	return steps[(len(steps)-1)/2]
}

// A timing must last clockShare steps of the clock, so that reading the clock adds little to
// it.
const clockShare = 20

// batchFor returns how many steps make a sample. It is one wherever the clock
// can be read within the wait for a reply.
func batchFor(step, clock time.Duration) int {
	if 4*clock <= step {
		return 1
	}
	return int(min(clockShare*clock/max(step, 1)+1, maxBatch))
}
