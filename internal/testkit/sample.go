package testkit

import (
	"slices"
	"testing"

	"github.com/xensock/xensock/internal/testkit/seed"
)

// An Extent says how much of a large count, or of a long list of cases, a test covers.
type Extent uint8

// The extents.
const (
	// Sampled is for the tests of every change.
	Sampled Extent = iota
	// Full is for tests with the build tag "full", which run on a schedule.
	Full
)

// Count returns the count for this extent.
func (e Extent) Count(sampled, full int) int {
	if e == Full {
		return full
	}
	return sampled
}

// Sample returns n of the cases, chosen by the seed and in their order, or all of them if
// the extent is Full. Tests with different names get different samples.
func Sample[T any](t testing.TB, e Extent, n int, cases []T) []T {
	t.Helper()
	if e == Full {
		return cases
	}
	indices := seed.Random(t).Perm(len(cases))[:n]
	slices.Sort(indices)
	sample := make([]T, n)
	for i, index := range indices {
		sample[i] = cases[index]
	}
	return sample
}
