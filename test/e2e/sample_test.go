//go:build mpi && guests && long

package e2e

import (
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

type subtest struct {
	name string
	run  func(*testing.T)
}

// runSample runs n of the subtests, or all of them if the extent is Full.
func runSample(t *testing.T, extent Extent, n int, subtests []subtest) {
	for _, s := range Sample(t, extent, n, subtests) {
		t.Run(s.name, s.run)
	}
}
