//go:build !amd64

package machine

// SplitsAtomics can tell only on x86-64. Real Arm processors also fault twice on an atomic
// instruction, so the test that works there would condemn them all.
func SplitsAtomics() (split bool, err error) { return false, nil }
