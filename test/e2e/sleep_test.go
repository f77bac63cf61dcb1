//go:build mpi

package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

// onOneCore returns a command that keeps all ranks to the same core.
func onOneCore(t *testing.T) string {
	var cores unix.CPUSet
	Check(t, unix.SchedGetaffinity(0, &cores))
	core := 0
	for !cores.IsSet(core) {
		core++
	}
	return fmt.Sprint("taskset -c ", core)
}

// sleeping runs a scenario of testdata/sleep.c on two ranks that Open MPI never has yield.
func (m openMPI) sleeping(t *testing.T, options, scenario string) *job {
	board := filepath.Join(t.TempDir(), "board")
	return m.start(t, "-n 2 --bind-to none --mca mpi_yield_when_idle 0", options, m.program("sleep"), scenario, board).passes()
}

func TestRanksOnOneCoreWakeEachOther(t *testing.T) {
	t.Parallel()
	smallRings := func(t *testing.T) string { return "ring_size=64k " + over(RegionFile(t, 16<<20)) }
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.sleeping(t, smallRings(t)+" "+onOneCore(t), "one-core").routes(0, viaRegion)
	})
	t.Run("guarded rings", func(t *testing.T) {
		openMPI4.sleeping(t, movable+" "+smallRings(t)+" "+onOneCore(t), "one-core").routes(0, viaRegion)
	})
	t.Run(viaTCP, func(t *testing.T) {
		openMPI4.sleeping(t, "backends=none "+onOneCore(t), "one-core").routes(0, viaTCP)
	})
}

func TestEachBlockingCallSleeps(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.sleeping(t, "", "each-call").routes(0, viaLocal)
	})
}

func TestARankThatMayNotSleepStillWakesItsPeer(t *testing.T) {
	t.Parallel()
	sleepless := script(t, `[ "$OMPI_COMM_WORLD_RANK" != 0 ] || export OMPI_MCA_btl_xensock_sleep=0`)
	openMPI4.sleeping(t, sleepless, "one-sleepless").routes(0, viaLocal)
}

func TestASleeperHearsOtherBTLs(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for _, btl := range []string{m.sharedMemoryBTL, "tcp"} {
			m.sleeping(t, "--mca btl xensock,self,"+btl+" exclusivity=1", "other-btl").routes(0, viaOther)
		}
	})
}

func TestAThreadWakesAnother(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.sleeping(t, "", "threads").routes(0, viaLocal)
	})
}
