package main

import (
	"cmp"
	"slices"
)

// A sample is one short timing, one way, in ns, with the time of a bare shared
// flag just before and after. On a virtual machine that floor moves severalfold
// from second to second, as the two cores are placed near or far.
type sample struct {
	contender           int
	before, time, after float64
}

func (s sample) floor() float64 { return (s.before + s.after) / 2 }

const (
	// sameFloor is how far apart two floors may be and count as one.
	sameFloor = 1.2
	// minSamples is how many each contender needs at a floor for it to be compared.
	minSamples = 15
)

// A level holds the samples that were taken at one floor.
type level struct {
	floor  float64
	median []float64 // by contender
	least  int       // the smallest number of samples that any contender has
}

// levels sorts samples by floor, the best-sampled floor first. It drops those
// during which the floor moved.
func levels(samples []sample, contenders int) []level {
	samples = slices.DeleteFunc(slices.Clone(samples), func(s sample) bool {
		return max(s.before, s.after) > sameFloor*min(s.before, s.after)
	})
	slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(a.floor(), b.floor()) })
	var found []level
	for {
		var from, to, most int
		counts, end := make([]int, contenders), 0
		for start, first := range samples {
			for ; end < len(samples) && samples[end].floor() <= sameFloor*first.floor(); end++ {
				counts[samples[end].contender]++
			}
			if least := slices.Min(counts); least > most {
				from, to, most = start, end, least
			}
			counts[first.contender]--
		}
		if most < minSamples {
			return found
		}
		times := make([][]float64, contenders)
		for _, s := range samples[from:to] {
			times[s.contender] = append(times[s.contender], s.time)
		}
		l := level{floor: samples[(from+to)/2].floor(), least: most}
		for _, t := range times {
			slices.Sort(t)
			l.median = append(l.median, t[len(t)/2])
		}
		found, samples = append(found, l), slices.Delete(samples, from, to)
	}
}
