//go:build mpi

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// sent is all that xensock has carried from a rank to a peer.
func (j *job) sent(rank, peer int) int64 {
	r := j.reports()[[2]int{rank, peer}]
	return r.shmSent + r.tcpSent
}

// carries checks that a window's data was among the bytes from rank 0 to each peer given.
func (j *job) carries(least int64, peers ...int) *job {
	j.t.Helper()
	for _, peer := range peers {
		if got := j.sent(0, peer); got < least {
			j.fatalf("only %d bytes went to rank %d through xensock, want %d", got, peer, least)
		}
	}
	return j
}

const yield = "--mca mpi_yield_when_idle 1"

func TestWindows(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		onEveryRoute(t, func(t *testing.T, parameters, via string) {
			// The longest data inside a command, a batch of commands, one and two pieces, and more than a ring.
			const limits = "max_send_size=32k ring_size=256k"
			m.start(t, "-n 3", yield, limits, parameters, m.program("window/data"), "all 20 1 1024 4064 32752 65504 300000").passes().
				routes(0, via, via).routes(2, via, via).carries(24*300000, 1, 2)
		})
		t.Run("small limits", func(t *testing.T) {
			const limits = "ring_size=4k max_send_size=128 put_limit=1000 get_limit=500 --mca mpi_add_procs_cutoff 1024"
			m.start(t, "-n 2", yield, limits, m.program("window/data"), "all 5 112 224 500 1000 20000").passes().routes(0, viaLocal).carries(24*20000, 1)
		})
		t.Run("pieces above the ring", func(t *testing.T) {
			m.start(t, "-n 2", yield, "ring_size=4k max_send_size=12k", m.program("window/data"), "created 5 2000 12272 50000").passes().
				routes(0, viaLocal).carries(12*50000, 1)
		})
		t.Run("one rank", func(t *testing.T) { m.start(t, "-n 1", m.program("window/data"), "all 5 1 5000").passes() })
		t.Run("beside tcp", func(t *testing.T) {
			m.start(t, "-n 3", yield, "--mca btl xensock,tcp,self", "flags=7", m.program("window/data"), "all 5 1 300000").passes().
				routes(0, viaLocal, viaLocal).carries(24*300000, 1, 2)
		})
	})
}

// Open MPI takes each address of the loopback network for another host.
func TestWindowsOverUnevenHosts(t *testing.T) {
	for _, hosts := range []string{"127.0.0.2:2,127.0.0.3,127.0.0.4", "127.0.0.2,127.0.0.3:3,127.0.0.4,127.0.0.5:2 --map-by node"} {
		agent := Must(filepath.Abs("testdata/rsh-here"))
		here.start(t, "--bind-to none --mca rtc ^hwloc --mca plm_rsh_no_tree_spawn 1 --mca plm_rsh_agent", agent, "--host", hosts, yield,
			openMPI4.program("window/data"), "brief 40000").passes().routes(0, viaLocal, viaLocal, viaLocal).carries(16*40000, 1, 2, 3)
	}
}

func TestWindowsUnderThreads(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		onEveryRoute(t, func(t *testing.T, parameters, via string) {
			m.start(t, "-n 2 --bind-to none", yield, parameters, m.program("window/data"), "threads").passes().routes(0, via).carries(16e6, 1)
		})
	})
}

// onRingAndTCP is onEveryRoute for what cannot differ between two kinds of shared memory.
func onRingAndTCP(t *testing.T, test func(t *testing.T, parameters, via string)) {
	t.Run(viaLocal, func(t *testing.T) { test(t, "backends=local", viaLocal) })
	t.Run(viaTCP, func(t *testing.T) { test(t, "backends=none", viaTCP) })
}

// Within one host, an allocated window would need nothing of its target anyway.
func TestTargetNeedNotCallMPI(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		program := m.program("window/passive")
		onRingAndTCP(t, func(t *testing.T, parameters, via string) {
			for _, scenario := range []string{"all", "threaded"} {
				m.acrossHosts(t, yield, parameters, program, scenario, t.TempDir()).passes().routes(0, via).routes(1, via)
			}
			m.start(t, "-n 3 --mca coll basic,libnbc,self", yield, parameters, program, "strangers", t.TempDir()).passes().routes(1, via, via)
		})
	})
}

// An allocated window lies in a shared segment in the first job, and not in the second.
func TestWindowErrorsAndProperties(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		program := m.program("window/rules") + " all"
		m.start(t, "-n 2", yield, program).passes().routes(0, viaLocal)
		m.acrossHosts(t, "backends=none", yield, program).passes().routes(0, viaTCP)
	})
}

func TestWindowLocks(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		onRingAndTCP(t, func(t *testing.T, parameters, via string) {
			m.start(t, "-n 3", yield, parameters, m.program("window/locks"), "all", t.TempDir()).passes().routes(0, via, via).routes(1, via, via)
		})
	})
}

func TestWaitsForADeadRankEnd(t *testing.T) {
	onRingAndTCP(t, func(t *testing.T, parameters, via string) {
		j := openMPI5.start(t, "-n 10", ulfm, yield, parameters, openMPI5.program("window/deaths"), "all")
		j.ends(wellBeforeTimeout)
		j.prints("passed\n").routes(0, via)
		if strings.Contains(j.output(), "FAILED") {
			j.fatalf("a check has failed")
		}
	})
}

// The program fails if its memory grows. On TCP, the link's own buffers would hide that.
func TestWindowsQueueLittle(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		program := m.program("window/bulk")
		for _, scenario := range []string{"put 1 24000000", "get 1 24000000"} {
			m.start(t, "-n 2", yield, "max_send_size=256", program, scenario).passes().routes(0, viaLocal)
		}
		m.start(t, "-n 2", program, "million").passes().routes(0, viaLocal).carries(64e6, 1)
	})
}

func TestPutAndGetLimitsAreObeyed(t *testing.T) {
	t.Parallel()
	const pieceHeader = 16
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for scenario, flow := range map[string][2]int{"put": {0, 1}, "get": {1, 0}} {
			sent := func(limit int) int64 {
				j := m.start(t, fmt.Sprintf("-n 2 %s_limit=%d", scenario, limit), m.program("window/bulk"), scenario, "1 20000").passes()
				return j.sent(flow[0], flow[1])
			}
			if more := sent(999) - sent(1999); more != 10*pieceHeader {
				t.Errorf("%s: %d more bytes, want the headers of 10 more pieces", scenario, more)
			}
		}
	})
}
