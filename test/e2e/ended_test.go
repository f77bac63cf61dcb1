//go:build mpi

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// These test what is left of a session, a job or a rank that has ended.

// Without its fences, Open MPI always gives the earlier rank its peer's record of the session before.
// With them, it does so now and then.
func TestSessionWithAPeersOldRecord(t *testing.T) {
	t.Parallel()
	const noFences = "--mca opal_pmix_base_async_modex 1 --mca opal_pmix_base_collect_data 0 --mca async_mpi_init 1"
	onRingAndTCP(t, func(t *testing.T, parameters, via string) {
		openMPI5.start(t, "-n 2", noFences, yield, parameters, openMPI5.program("sessions"), t.TempDir()).passes().routes(0, via)
	})
}

// A peer's line of the report is printed when the peer is freed.
func TestPartedJobsAreFreed(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		// With any BTL, the mpirun of 4.1 can hang if it starts children as others are ending.
		rounds := map[int]int{4: 1, 5: 3}[m.major]
		j := m.start(t, "-n 2", yield, m.program("spawn"), "parted", fmt.Sprint(rounds)).passes()
		// Two parents and each child report on each other, once.
		j.routesBetweenJobs(4*(rounds+1), viaLocal)
		early, _, _ := strings.Cut(j.output(), "rank 1 is about to finalize")
		freed := regexp.MustCompile(`xensock: rank 1 of job \S+ on \S+: peer rank 0 of job`).FindAllString(early, -1)
		// The last child is left if its link was still closing.
		if len(freed) < max(rounds-1, 1) {
			j.fatalf("rank 1 has freed %d of %d children", len(freed), rounds)
		}
	})
}

func TestSendsToADeadRankEnd(t *testing.T) {
	t.Parallel()
	onRingAndTCP(t, func(t *testing.T, parameters, via string) {
		for scenario, flags := range map[string][]string{
			"single":   {"flags=send", "flags=send,put min_rdma_pipeline_size=100000", "flags=send,get"},
			"threaded": {"flags=send"},
		} {
			for _, setting := range flags {
				j := openMPI5.start(t, "-n 6", ulfm, yield, parameters, setting, openMPI5.program("unsent"), scenario)
				j.ends(wellBeforeTimeout)
				j.prints("passed\n").routes(0, via, via, via, via, via)
			}
		}
	})
}
