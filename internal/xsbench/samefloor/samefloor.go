// Package samefloor compares only timings that were taken while one core saw
// the other's writes equally fast.
package samefloor

import (
	"cmp"
	"slices"
)

// A Sample is one short timing, one way, in ns, with the time of a bare shared
// flag just before and after. On a virtual machine that floor moves severalfold
// from second to second, as the two cores are placed near or far.
type Sample struct {
	Contender           int
	Before, Time, After float64
}

func (s Sample) floor() float64 { return (s.Before + s.After) / 2 }

const (
	// sameFloor is how far apart two floors may be and count as one.
	sameFloor = 1.2
	// minSamples is how many each contender needs at a floor for it to be compared.
	minSamples = 15
)

// A Level holds the samples that were taken at one floor.
type Level struct {
	Floor  float64
	Median []float64 // by contender
	Least  int       // the smallest number of samples that any contender has
}

// Levels sorts samples by floor, the best-sampled floor first. It drops those
// during which the floor moved.
func Levels(samples []Sample, contenders int) []Level {
	samples = slices.DeleteFunc(slices.Clone(samples), func(s Sample) bool {
		return max(s.Before, s.After) > sameFloor*min(s.Before, s.After)
	})
	slices.SortFunc(samples, func(a, b Sample) int { return cmp.Compare(a.floor(), b.floor()) })
	var found []Level
	for {
		var from, to, most int
		counts := make([]int, contenders)
		end := 0
		for start, first := range samples {
			for ; end < len(samples) && samples[end].floor() <= sameFloor*first.floor(); end++ {
				counts[samples[end].Contender]++
			}
			if least := slices.Min(counts); least > most {
				from, to, most = start, end, least
			}
			counts[first.Contender]--
		}
		if most < minSamples {
			return found
		}
		times := make([][]float64, contenders)
		for _, s := range samples[from:to] {
			times[s.Contender] = append(times[s.Contender], s.Time)
		}
		l := Level{Floor: samples[(from+to)/2].floor(), Least: most}
		for _, t := range times {
			slices.Sort(t)
			l.Median = append(l.Median, t[len(t)/2])
		}
		found = append(found, l)
		samples = slices.Delete(samples, from, to)
	}
}
