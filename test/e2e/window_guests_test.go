//go:build mpi && guests && long

package e2e

import (
	"slices"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// windows runs every kind of window on the hosts given, and checks rank 0's route to each other rank.
func (c cluster) windows(t *testing.T, m openMPI, hosts string, via ...string) {
	t.Helper()
	j := c.with(m).start(t, napping(t), "--bind-to none --host", hosts, m.program("window/data"), "brief 40000").passes().routes(0, via...)
	for peer := range via {
		j.carries(16*40000, peer+1)
	}
}

// windowsOnTwoHosts is for vm1, vm2 | vm3.
func (c cluster) windowsOnTwoHosts(t *testing.T, extent Extent) {
	const hosts = "vm1:2,vm2,vm3"
	// A sample has each test under one version, and each version in one test.
	alone := Sample(t, extent, 1, []int{4, 5})
	for _, m := range []openMPI{openMPI4, openMPI5} {
		chosen := slices.Contains(alone, m.major)
		if chosen {
			t.Run("alone under "+m.name, func(t *testing.T) { c.windows(t, m, hosts, viaLocal, viaRegion, viaTCP) })
		}
		if !chosen || extent == Full {
			t.Run("beside other BTLs under "+m.name, func(t *testing.T) { c.windowsBesideOthers(t, m, hosts) })
		}
	}
}

func (c cluster) windowsBesideOthers(t *testing.T, m openMPI, hosts string) {
	// xensock serves the whole window, although other BTLs carry the messages of two pairs.
	const options = "--mca btl_tcp_if_include eth0 --mca mpi_add_procs_cutoff 1024 --bind-to none --host"
	c.with(m).start(t, napping(t), unnamed, options, hosts, m.program("window/data"), "brief 40000").passes().
		routes(0, viaLocal, viaRegion, viaTCP).carries(16*40000, 1, 2, 3)
}
