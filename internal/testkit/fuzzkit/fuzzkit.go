// Package fuzzkit is what the tests of bad input share: seeded mutations of valid
// encodings, seeded rounds, and C programs under the sanitizers.
//
// XENSOCK_SEED sets the seed. It is 1 otherwise.
package fuzzkit

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/testkit/seed"
)

const (
	// mutations is how many inputs a plain "go test" makes from the valid ones.
	mutations = 150

	// An input may cost a fixed amount of memory, and some for each of its own bytes.
	// A length that it merely claims may cost nothing.
	fixedCost, costPerByte = 2 << 20, 1 << 10

	// patience is how long something may take before it counts as endless.
	patience = 2 * time.Minute
)

// Fuzz runs check on the valid inputs and on mutations of them. It also fails an
// input that takes for ever, or memory out of all proportion.
func Fuzz[T string | []byte](f *testing.F, check func(t *testing.T, input T), valid ...T) {
	for _, input := range Corpus(f, valid...) {
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input T) {
		defer watch(fmt.Sprintf("%s with %.2000q", t.Name(), input)).Stop()
		before := allocated()
		check(t, T(bytes.Clone([]byte(input))))
		if cost := allocated() - before; cost > fixedCost+costPerByte*uint64(len(input)) {
			t.Errorf("%d bytes of input had %d allocated", len(input), cost)
		}
		if t.Failed() {
			t.Logf("the input was %.2000q", input)
		}
	})
}

// Rounds runs a subtest for each of some seeds, or for as many as fit the time in
// XENSOCK_SCRIBBLE. It is named after its seed, which repeats the choices made
// but not their timing.
func Rounds(t *testing.T, least int, round func(*testing.T, *rand.Rand)) {
	var long time.Duration
	if text := os.Getenv("XENSOCK_SCRIBBLE"); text != "" {
		var err error
		if long, err = time.ParseDuration(text); err != nil {
			t.Fatalf("XENSOCK_SCRIBBLE is %q: use a time such as 30s", text)
		}
	}
	for i, start := 0, time.Now(); (i < least || time.Since(start) < long) && !t.Failed(); i++ {
		n := seed.Value(t) + uint64(i)
		t.Run(fmt.Sprint("XENSOCK_SEED=", n), func(t *testing.T) {
			defer watch(t.Name()).Stop()
			round(t, rand.New(rand.NewPCG(n, 0)))
		})
	}
}

// Corpus returns the valid inputs, and then the mutations.
func Corpus[T string | []byte](t testing.TB, valid ...T) []T {
	random, all := seed.Random(t), slices.Clone(valid)
	for i := range mutations {
		b := bytes.Clone([]byte(valid[i%len(valid)]))
		for range 1 + random.IntN(3) {
			b = mutate(random, b)
		}
		all = append(all, T(b))
	}
	return all
}

// extremes are numbers at the edge of some range, in binary and in text.
var extremes = []string{"\x00", "\x01", "\x7f", "\x80", "\xff", "\x00\x00\x00\x00", "\xff\xff\xff\xff", "\x7f\xff\xff\x7f", "0", "-1", "65536", "99999999999999999999"}

func mutate(random *rand.Rand, b []byte) []byte {
	extreme := []byte(extremes[random.IntN(len(extremes))])
	if len(b) == 0 {
		return extreme
	}
	// Lengths and kinds tend to come early.
	at := random.IntN([]int{len(b), min(len(b), 32)}[random.IntN(3)/2])
	end := at + 1 + random.IntN(min(len(b)-at, 64))
	switch random.IntN(10) {
	case 0:
		return b[:at]
	case 1:
		return slices.Delete(b, at, end)
	case 2:
		return slices.Insert(b, at, bytes.Clone(b[at:end])...)
	case 3:
		return slices.Insert(b, at, extreme...)
	case 4, 5, 6:
		copy(b[at:], extreme)
	default:
		b[at] ^= 1 << random.IntN(8)
	}
	return b
}

// watch ends the process, with all its stacks, unless it is stopped in time.
func watch(what string) *time.Timer {
	return time.AfterFunc(patience, func() {
		debug.SetTraceback("all")
		panic(what + " does not end")
	})
}

// allocated is exact. The cheaper runtime/metrics counts small objects only when a
// processor's cache is flushed, which would charge one input for those before it.
func allocated() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.TotalAlloc
}
