//go:build mpi && long

package e2e

import (
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestMessageOver4GiB(t *testing.T) {
	j := here.start(t, "-n 2", over(RegionFile(t, 16<<20)), traffic, "huge").passes().routes(0, viaRegion)
	if sent := j.reports()[[2]int{0, 1}].shmSent; sent < 1<<32 {
		j.fatalf("only %d bytes were sent", sent)
	}
}
