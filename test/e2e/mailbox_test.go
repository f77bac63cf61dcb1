//go:build mpi

package e2e

import (
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// linksAmong checks that all bytes between all ranks took the region, and returns how many ends have a ring.
func (j *job) linksAmong(ranks int) (count int) {
	j.t.Helper()
	reports := j.reports()
	if len(reports) != ranks*(ranks-1) {
		j.fatalf("the report has %d lines for %d ranks", len(reports), ranks)
	}
	for pair, r := range reports {
		if via := j.route(pair[0], pair[1]); via != viaRegion {
			j.fatalf("from rank %d to %d: got %s", pair[0], pair[1], via)
		}
		if r.ring > 0 {
			count++
		}
	}
	return count
}

func TestLargeJobMakesLinksOnlyForLongerTraffic(t *testing.T) {
	const ranks, all = 8, 8 * 7
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for _, c := range []struct {
			parameters, sizes string
			links             int
		}{
			{"require_shm=1", "0 8 300", 0},
			{"require_shm=1", "0 8 300 300 300 1 5000 2", all},
			{"mailbox_ranks=0", "8", all},
		} {
			// On two hosts, a rank's first letter may come from a peer whose record it has not fetched.
			j := m.withSlots(t, "127.0.0.2:4,127.0.0.3:4", over(RegionFile(t, 16<<20)), c.parameters, m.program("traffic"), "all", c.sizes).passes()
			if links := j.linksAmong(ranks); links != c.links {
				j.fatalf("with %s and sizes %s, %d ends have a ring, want %d", c.parameters, c.sizes, links, c.links)
			}
		}
	})
}
