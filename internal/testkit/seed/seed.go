// Package seed decides the tests' random choices, so that a run can be repeated.
package seed

import (
	"hash/crc32"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
)

// Value returns the number in XENSOCK_SEED, or else 1.
func Value(t testing.TB) uint64 {
	text := os.Getenv("XENSOCK_SEED")
	if text == "" {
		return 1
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("XENSOCK_SEED is %q: use a whole number", text)
	}
	return n
}

// Random returns a generator that starts from the seed and the test's name, and logs the seed.
func Random(t testing.TB) *rand.Rand {
	t.Helper()
	t.Logf("XENSOCK_SEED=%d", Value(t))
	return rand.New(rand.NewPCG(Value(t), uint64(crc32.ChecksumIEEE([]byte(t.Name())))))
}
