//go:build mpi

package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func over(region string) string { return "backends=region region=" + region }

// onEveryRoute gives a test the parameters that lead to each route.
func onEveryRoute(t *testing.T, test func(t *testing.T, parameters, via string)) {
	t.Run(viaLocal, func(t *testing.T) { test(t, "backends=local", viaLocal) })
	t.Run(viaRegion, func(t *testing.T) { test(t, over(RegionFile(t, 16<<20)), viaRegion) })
	t.Run(viaTCP, func(t *testing.T) { test(t, "backends=none", viaTCP) })
}

// runTraffic starts testdata/traffic.c.
type runTraffic func(options string, scenario ...string) *job

// everywhere runs a test on every route, under both versions.
func everywhere(t *testing.T, test func(t *testing.T, run runTraffic, via string)) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		onEveryRoute(t, func(t *testing.T, parameters, via string) {
			test(t, func(options string, scenario ...string) *job {
				return m.start(t, append([]string{options, parameters, m.program("traffic")}, scenario...)...)
			}, via)
		})
	})
}

func TestEverySizeNearEachLimit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ parameters, limits string }{
		// ob1's inline limit; the pools; half and all of the first and the grown ring; one, two and four fragments;
		// the longest message whose rest goes in halves.
		"defaults":                   {"", "64 256 4096 8192 16384 32768 65536 81856 131072 262144"},
		"fragments above the ring":   {"ring_size=4k eager_limit=8k rndv_eager_limit=3k max_send_size=12k", "1024 2048 3072 4096 8192 15360 27648"},
		"smallest fragments":         {"eager_limit=128 rndv_eager_limit=0 max_send_size=128", "128 200 272 4096"},
		"fragments above TCP frames": {"ring_size=64k eager_limit=512k rndv_eager_limit=512k max_send_size=256k", "32768 262144 524288"},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, run runTraffic, via string) {
				run("-n 2 "+c.parameters, "near", c.limits).passes().routes(0, via).routes(1, via)
			})
		})
	}
}

func TestDatatypes(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, run runTraffic, via string) {
		run("-n 2", "types").passes().routes(0, via)
	})
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.start(t, "-n 2 ring_size=4k eager_limit=128 max_send_size=128", m.program("traffic"), "types").passes().routes(0, viaLocal)
	})
}

func TestAllToAll(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, run runTraffic, via string) {
		run("-n 5", "all 0 1 5000 1000000").passes().routes(0, via, via, via, via).routes(4, via, via, via, via)
	})
}

func TestThreads(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, run runTraffic, via string) {
		run("-n 2 --bind-to none --mca mpi_yield_when_idle 1", "threads").passes().routes(0, via)
	})
}

func TestFullRingToASleepingRank(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, run runTraffic, via string) {
		run("-n 3", "sleeper", filepath.Join(t.TempDir(), "wake")).passes().routes(0, via, via)
	})
}

func TestFinalizeAtOnce(t *testing.T) {
	t.Parallel()
	// Without Open MPI's barrier in MPI_Finalize, the sender really does close first.
	for _, async := range []int{0, 1} {
		t.Run(fmt.Sprint("async ", async), func(t *testing.T) {
			everywhere(t, func(t *testing.T, run runTraffic, via string) {
				run(fmt.Sprint("-n 2 --mca async_mpi_finalize ", async), "hasty").passes().routes(0, via)
			})
		})
	}
}
