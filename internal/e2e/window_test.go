//go:build mpi

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

// oneSidedHeader starts each piece of a put, and each request and answer.
const oneSidedHeader = 32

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

// besideOthers are the options for a window in a job with more BTLs than xensock.
// Open MPI 5 then does the atomics itself, and 5.0.7 loses the bitwise ones.
func (m openMPI) besideOthers(btls string) string {
	if m.major == 5 {
		btls += " --mca osc_rdma_acc_use_amo 0"
	}
	return "--mca btl " + btls
}

const yield = "--mca mpi_yield_when_idle 1"

func TestWindows(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		onEveryRoute(t, func(t *testing.T, parameters, via string) {
			// The pools' sizes, one and two pieces, and more than a ring.
			const limits = "max_send_size=32k ring_size=256k"
			m.start(t, "-n 3", yield, limits, parameters, m.program("window"), "all 20 1 224 4064 32736 65472 300000").passes().
				routes(0, via, via).routes(2, via, via).carries(24*300000, 1, 2)
		})
		t.Run("small limits", func(t *testing.T) {
			const limits = "ring_size=4k max_send_size=128 put_limit=1000 get_limit=500 --mca mpi_add_procs_cutoff 1024"
			m.start(t, "-n 2", yield, limits, m.program("window"), "all 5 96 192 500 1000 20000").passes().routes(0, viaLocal).carries(24*20000, 1)
		})
		t.Run("pieces above the ring", func(t *testing.T) {
			m.start(t, "-n 2", yield, "ring_size=4k max_send_size=12k", m.program("window"), "created 5 2000 12256 50000").passes().
				routes(0, viaLocal).carries(12*50000, 1)
		})
		t.Run("one rank", func(t *testing.T) { m.start(t, "-n 1", m.program("window"), "all 5 1 5000").passes() })
		t.Run("beside tcp", func(t *testing.T) {
			m.start(t, "-n 3", yield, m.besideOthers("xensock,tcp,self"), "flags=7", m.program("window"), "all 5 1 300000").passes().
				routes(0, viaLocal, viaLocal).carries(24*300000, 1, 2)
		})
	})
}

// Open MPI takes each address of the loopback network for another host.
func TestWindowsOverUnevenHosts(t *testing.T) {
	for _, hosts := range []string{"127.0.0.2:2,127.0.0.3,127.0.0.4", "127.0.0.2,127.0.0.3:3,127.0.0.4,127.0.0.5:2 --map-by node"} {
		agent := Must(filepath.Abs("testdata/rsh-here"))
		here.start(t, "--bind-to none --mca rtc ^hwloc --mca plm_rsh_no_tree_spawn 1 --mca plm_rsh_agent", agent, "--host", hosts, yield,
			openMPI4.program("window"), "brief 40000").passes().routes(0, viaLocal, viaLocal, viaLocal).carries(16*40000, 1, 2, 3)
	}
}

func TestWindowsUnderThreads(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		onEveryRoute(t, func(t *testing.T, parameters, via string) {
			m.start(t, "-n 2 --bind-to none", yield, parameters, m.program("window"), "threads").passes().routes(0, via).carries(16e6, 1)
		})
	})
}

func TestOperationsOnADeadRankEnd(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, parameters, via string) {
		j := openMPI5.start(t, "-n 2 --with-ft ulfm", parameters, openMPI5.program("window"), "orphan")
		j.printsWithin(time.Minute, "survived\n")
	})
}

// The program fails if its memory grows.
func TestWindowsQueueLittle(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for _, scenario := range []string{"put 300000 8", "put 1 24000000", "get 1 24000000"} {
			m.start(t, "-n 2", yield, "max_send_size=256", m.program("window"), scenario).passes().routes(0, viaLocal)
		}
	})
}

func TestPutAndGetLimitsAreObeyed(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		// Against the flow of data, each operation has one header.
		for scenario, against := range map[string][2]int{"put": {1, 0}, "get": {0, 1}} {
			headers := func(limit int) int64 {
				j := m.start(t, fmt.Sprintf("-n 2 %s_limit=%d", scenario, limit), m.program("window"), scenario, "1 100000").passes()
				return j.sent(against[0], against[1])
			}
			if more := headers(9999) - headers(100000); more != 10*oneSidedHeader {
				t.Errorf("%s: %d more bytes, want the headers of 10 more operations", scenario, more)
			}
		}
	})
}

func TestWindowsStayWithWhatServedThem(t *testing.T) {
	const size = 1000000
	put := fmt.Sprint("put 1 ", size)
	stays := func(t *testing.T, m openMPI, options, scenario string) {
		t.Helper()
		if j := m.start(t, yield, options, m.program("window"), scenario).passes(); j.sent(0, 1) >= size {
			j.fatalf("%s: xensock has taken the window", options)
		}
	}
	onBothVersions(t, func(t *testing.T, m openMPI) {
		stays(t, m, "-n 2 --mca btl default", put)
		stays(t, m, "-n 2 --mca btl xensock,tcp,self,"+m.sharedMemoryBTL, put)
		// That is osc/sm's. Under 4.1's osc/rdma, its compare-and-swap would crash.
		stays(t, m, "-n 2 --mca btl xensock,self", fmt.Sprint("allocated 5 ", size))
	})
	distant := openMPI4.twoHosts() + " --mca btl default backends=none"
	stays(t, openMPI4, "-n 2 --mca osc rdma,ucx -x UCX_TLS=posix,self", put)
	stays(t, openMPI4, distant+" --mca osc rdma,pt2pt", put)
	stays(t, openMPI5, "-n 2 --mca btl xensock,tcp,self backends=none", put)

	// Nothing else would serve this one, and xensock is asked for in the next.
	window := openMPI4.program("window")
	here.start(t, distant, "--mca osc rdma", window, put).passes().routes(0, viaTCP).carries(size, 1)
	here.start(t, "-n 2 --mca btl xensock,tcp,self backends=none --mca osc rdma,pt2pt", window, put).passes().routes(0, viaTCP).carries(size, 1)
}

func TestWindowModuleCarriesNoMessage(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		const size, room = 4000000, 4000
		options := fmt.Sprintf("-n 2 rndv_eager_limit=0 max_send_size=%d --mca pml_ob1_use_all_rdma", room+32)
		for _, all := range []string{"0", "1"} {
			j := m.start(t, options, all, m.program("traffic"), "one", fmt.Sprint(size)).passes()
			// The receiver's only word is ob1's acknowledgement.
			if j.sent(0, 1) != size+32*(1+size/room) || j.sent(1, 0) != 40 {
				j.fatalf("these are not the bytes of plain sends")
			}
		}
		// The mpirun of 4.1 sometimes garbles a rank's help text, and then says so instead.
		j := m.start(t, "-n 2 --mca btl xensock", m.program("traffic"), "one 1").fails(hang)
		if j.didNotCrash(); !strings.Contains(j.output(), "show_help.c") {
			j.prints("unable to reach each other")
		}
	})
}
