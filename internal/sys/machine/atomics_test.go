package machine

import "testing"

// The other answer needs a guest, and is tested in test/e2e.
func TestAtomicsAreWholeHere(t *testing.T) {
	for range 100 {
		if split, err := SplitsAtomics(); split || err != nil {
			t.Fatalf("split: %v, error: %v", split, err)
		}
	}
}
