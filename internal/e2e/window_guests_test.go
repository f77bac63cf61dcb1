//go:build mpi && guests && long

package e2e

import (
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// windows runs every kind of window on the hosts given, and checks rank 0's route to each other rank.
func (c cluster) windows(t *testing.T, m openMPI, hosts string, via ...string) {
	t.Helper()
	j := c.with(m).start(t, napping(t), "--bind-to none --host", hosts, m.program("window"), "brief 40000").passes().routes(0, via...)
	for peer := range via {
		j.carries(16*40000, peer+1)
	}
}

// windowsOnTwoHosts is for vm1, vm2 | vm3.
func (c cluster) windowsOnTwoHosts(t *testing.T, extent Extent) {
	const hosts = "vm1:2,vm2,vm3"
	var alone, besideOthers []subtest
	for _, m := range []openMPI{openMPI4, openMPI5} {
		alone = append(alone, subtest{m.name, func(t *testing.T) { c.windows(t, m, hosts, viaLocal, viaRegion, viaTCP) }})
		besideOthers = append(besideOthers, subtest{m.name, func(t *testing.T) {
			// Open MPI 5 keeps to each peer's own BTL; in 4.1 one must serve the whole window.
			want := map[int][]string{4: {viaLocal, viaRegion, viaTCP}, 5: {viaOther, viaRegion, viaOther}}[m.major]
			const options = "--mca btl_tcp_if_include eth0 --mca mpi_add_procs_cutoff 1024 --bind-to none --host"
			c.with(m).start(t, napping(t), m.besideOthers("default"), options, hosts, m.program("window"), "brief 40000").passes().
				routes(0, want...).carries(16*40000, 2)
		}})
	}
	t.Run("alone", func(t *testing.T) { runSample(t, extent, 1, alone) })
	t.Run("beside other BTLs", func(t *testing.T) { runSample(t, extent, 1, besideOthers) })
}
