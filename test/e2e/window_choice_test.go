//go:build mpi

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/test/internal/mpijob"
)

// servedBytes is what rank 0 of testdata/window/server.c puts to each other rank.
const servedBytes = 100000

// oscComponents lists xensock and those of Open MPI's own components that need no RDMA network.
func (m openMPI) oscComponents() string {
	return map[int]string{4: "xensock,sm,rdma,pt2pt", 5: "xensock,sm,rdma"}[m.major]
}

func TestXensockServesAWindowWhereItCarriesARank(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		server := m.program("window/server")
		t.Run("beside all other components", func(t *testing.T) {
			m.start(t, overSharedMemory, "--mca osc ^monitoring", server, "xensock").passes().routes(0, viaLocal).carries(servedBytes, 1)
		})
		t.Run("with one pair on another BTL", func(t *testing.T) {
			m.withSlots(t, "127.0.0.2:2,127.0.0.3", unnamed, yield, server, "xensock").passes().routes(0, viaLocal, viaLocal).carries(servedBytes, 1, 2)
		})
		t.Run("with one rank that is no neighbour", func(t *testing.T) {
			m.withSlots(t, "127.0.0.2,127.0.0.3,127.0.0.4", unnamed, yield, onRankOne(t, "env OMPI_MCA_btl_xensock_backends=none"), server, "xensock").
				passes().routes(0, viaTCP, viaLocal).carries(servedBytes, 1, 2)
		})
		t.Run("but not a shared window", func(t *testing.T) { m.start(t, "-n 2", server, "one_host").passes() })
	})
}

func TestOpenMPIKeepsAWindowWhereXensockCarriesNoRank(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		const why = "xensock carries none of its ranks"
		server := m.program("window/server")
		m.start(t, "-n 2 --mca btl xensock,tcp,self,"+m.sharedMemoryBTL, server, "other").passes(why)
		m.acrossHosts(t, unnamed, "backends=none --mca osc", m.oscComponents(), server, "other").passes(why)
		t.Run("unless nothing else would serve it", func(t *testing.T) {
			m.acrossHosts(t, unnamed, "backends=none --mca osc xensock,sm", server, "xensock").passes(why).routes(0, viaTCP).carries(servedBytes, 1)
		})
	})
}

func TestOpenMPIKeepsAWindowIfARankCannotTakePart(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for prefix, why := range map[string]string{
			"env OMPI_MCA_osc=^xensock,ucx": "one of its ranks has not loaded mca_osc_xensock.so",
			"prlimit -v1000000000":          "one of its ranks does not use xensock",
		} {
			j := m.withSlots(t, "127.0.0.2,127.0.0.3,127.0.0.4", "--mca btl xensock,tcp,self --mca osc", m.oscComponents(), yield,
				onRankOne(t, prefix), m.program("window/server"), "other")
			j.ends(wellBeforeTimeout)
			j.passes(why)
		}
	})
}

func TestAJobHearsThatTheWindowComponentIsMissing(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		const warning = "Open MPI has not loaded mca_osc_xensock.so"
		if j := m.start(t, "-n 2", m.program("traffic"), "one 1").passes(); strings.Contains(j.output(), warning) {
			j.fatalf("it warns of a component that is there")
		}
		incomplete := mpijob.Installation{Bin: m.Bin, Components: t.TempDir()}
		for _, file := range []string{"mca_btl_xensock.so", "libxensock-go.so"} {
			content := Must(os.ReadFile(filepath.Join(m.Components, file)))
			Check(t, os.WriteFile(filepath.Join(incomplete.Components, file), content, 0o644))
		}
		locally(incomplete).start(t, "-n 2", m.program("traffic"), "one 1").passes().printsOnce(warning)
	})
}
