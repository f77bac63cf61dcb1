//go:build mpi

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/test/internal/mpijob"
)

// These test jobs that run without xensock, and must not suffer from its being installed.

const unnamed = "--mca btl default"

// printsOnlyPassed is passes for a job that must not hear of xensock.
func (j *job) printsOnlyPassed() {
	j.t.Helper()
	// mpirun prints this when its agent has started sooner than it expected.
	ownWarning := regexp.MustCompile(`.*Warning: setpgid.*\n`)
	if ownWarning.ReplaceAllString(j.passes().output(), "") != "passed\n" {
		j.fatalf("the job has heard of something")
	}
}

func TestUnusedComponentPrintsNothing(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.start(t, "-n 2 report=0", unnamed, m.program("traffic"), "all 1").printsOnlyPassed()
		for _, options := range []string{"backends=xen", "backends=region region=" + RegionFile(t, 0), "if_include=nosuch0"} {
			m.acrossHosts(t, "report=0", unnamed, options, m.program("traffic"), "all 1").printsOnlyPassed()
		}
		m.acrossHosts(t, "report=0", unnamed, onRankOne(t, "prlimit -v1000000000"), m.program("traffic"), "all 1").printsOnlyPassed()
	})
}

func TestJobOnOneMachineGetsNothing(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		holdings := func(launch launcher, options string) (counts string, residentKiB int) {
			out := launch.start(t, "-n 1 report=0", options, m.program("bystander"), "holdings").passes().output()
			found := regexp.MustCompile(`(threads=.*)\nresident=(\d+)`).FindStringSubmatch(out)
			return found[1], Must(strconv.Atoi(found[2]))
		}
		without, _ := holdings(locally(mpijob.Installation{Bin: m.Bin, Components: t.TempDir()}), unnamed)
		if counts, resident := holdings(m.launcher, unnamed); counts != without || resident == 0 || resident > 200 {
			t.Errorf("the rank has %s, and %d KiB of xensock's files; without it, %s", counts, resident, without)
		}
		if counts, resident := holdings(m.launcher, "--mca btl xensock,self"); counts == without || resident < 1000 {
			t.Errorf("the test cannot see Go: %s, and %d KiB", counts, resident)
		}
	})
}

func TestGoStartsWhereItIsNeeded(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		program := m.program("traffic") + " all 1"
		m.start(t, "-n 2", unnamed, program).passes().bypasses(0, 1, "its job is on one machine")
		m.acrossHosts(t, unnamed, program).passes().routes(0, viaLocal)
		m.start(t, "-n 2 --mca btl ^"+m.sharedMemoryBTL+",openib,ofi,uct require_shm=1", program).passes().routes(0, viaLocal)
		// This limit would make it stand aside, if the job had another way between its machines.
		m.acrossHosts(t, "--mca btl ^tcp,openib,ofi,uct prlimit -v8000000000", program).passes().routes(0, viaLocal)
		m.atSite(t, "pml = ob1", "btl = xensock,tcp,self,"+m.sharedMemoryBTL).start(t, "-n 2", unnamed, program).passes().bypasses(0, 1, "on one machine")
		m.start(t, "-n 2 --mca btl ^"+m.sharedMemoryBTL+",tcp,openib,ofi,uct", program).passes().routes(0, viaLocal)
	})
}

func TestSpawnFromAJobWithoutGo(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.start(t, "-n 2 report=0", unnamed, m.program("spawn"), "again 1").passes()
	})
	// The children span two hosts, so they run xensock, and their parent does not. Open MPI 5 can crash over such a spawn.
	openMPI4.withSlots(t, "127.0.0.2:2,127.0.0.3", "-n 1", unnamed, openMPI4.program("spawn"), "again 1").
		passes("path=shm", `path=other why="it stands aside: its job is on one machine`)
}

// A limit is a command's prefix under which Go cannot run, or would crowd the program out.
type limit struct {
	prefix string
	takes  string // the arguments with which testdata/bystander.c uses most of what is left
	cure   string
}

func onlyThreads(count int) string {
	prefix := fmt.Sprint("env ONLY_THREADS=", count)
	if os.Getuid() != 0 {
		prefix = "unshare --map-current-user " + prefix
	}
	return prefix
}

func denied(call int) string { return fmt.Sprint("env DENY=", call) }

var tooTightForGo = map[string]limit{
	"ulimit -v": {"prlimit -v1000000000", "300 0", `"ulimit -v"`},
	"ulimit -d": {"prlimit -d90000000", "20 0", `"ulimit -d"`},
	"ulimit -u": {onlyThreads(6), "0 2", `"ulimit -u"`},
	"ulimit -f": {"prlimit -f0", "0 0", `"ulimit -f"`},
	"getrandom": {denied(unix.SYS_GETRANDOM), "0 0", "the getrandom system call fails: Operation not permitted (allow it in the job's seccomp filter)"},
}

func TestLimitsThatGoCannotRunUnder(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for name, l := range tooTightForGo {
			t.Run(name, func(t *testing.T) {
				program := m.program("bystander") + " takes " + l.takes
				m.acrossHosts(t, unnamed, script(t, `exec `+l.prefix+` "$@"`), program).passes().bypasses(0, 1, l.cure).bypasses(1, 0, l.cure)
				// By name, xensock tries harder, and what it then cannot have must not end the rank.
				m.acrossHosts(t, "--mca btl xensock,tcp,self", onRankOne(t, l.prefix), program).passes("leaving rank 1 on ").
					bypasses(0, 1, "it stands aside", l.cure).bypasses(1, 0, l.cure)
			})
		}
	})
}

func TestOtherDeniedSystemCalls(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]int{
		"accept4": unix.SYS_ACCEPT4, "epoll_pwait": unix.SYS_EPOLL_PWAIT, "ppoll": unix.SYS_PPOLL, "sendmsg": unix.SYS_SENDMSG, "sigaltstack": unix.SYS_SIGALTSTACK,
	} {
		openMPI4.acrossHosts(t, unnamed, onRankOne(t, denied(call)), openMPI4.program("bystander"), "takes 0 0").passes().
			bypasses(0, 1, "the "+name+" system call fails")
	}
}

func TestThreadsForManyPeersAreReserved(t *testing.T) {
	t.Parallel()
	// The limit has room for the 8 threads of a rank with one peer.
	here.start(t, "-n 5 --mca btl xensock,tcp,self", yield, onRankOne(t, onlyThreads(12)), openMPI4.program("bystander"), "takes 0 0").passes().
		bypasses(0, 1, "it cannot start 14 threads")
}

func TestLimitsThatTheProgramNeedsForItself(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for _, l := range []limit{
			{"prlimit -v3000000000", "2200 0", `"ulimit -v"`},
			{"prlimit -d400000000", "320 0", `"ulimit -d"`},
			{onlyThreads(20), "0 15", `"ulimit -u"`},
			{"prlimit -n60", "0 0", `"ulimit -n"`},
		} {
			m.acrossHosts(t, unnamed, onRankOne(t, l.prefix), m.program("bystander"), "takes", l.takes).passes().bypasses(0, 1, l.cure)
		}
	})
}

func TestGoNeedsLittle(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		// Each of Open MPI's own two threads takes a whole stack.
		for _, prefix := range []string{onlyThreads(12) + " prlimit -v1900000000 -d150000000", "prlimit -s1000000000 -v4000000000"} {
			m.start(t, "-n 2", script(t, `exec `+prefix+` "$@"`), m.program("bystander"), "takes 0 0").passes().routes(0, viaLocal)
		}
	})
}

func TestJobWithNoOtherBTLEndsWithTheReason(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.start(t, "-n 2", onRankOne(t, "prlimit -v1000000000"), m.program("traffic"), "one 1").fails(hang, "it has no other BTL", `"ulimit -v"`)
	})
}

func TestWindowBesideARankThatStandsAside(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		j := m.withSlots(t, "127.0.0.2:2,127.0.0.3", unnamed, yield, onRankOne(t, denied(unix.SYS_GETRANDOM)), m.program("bystander"), "window")
		j.ends(wellBeforeTimeout)
		j.passes().bypasses(0, 1, "it stands aside")
	})
}

func TestValgrind(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		// Memcheck needs symbols that the copy of Open MPI 5 lacks for its C library.
		m.acrossHosts(t, unnamed, onRankOne(t, "valgrind -q --tool=none"), m.program("traffic"), "all 1").passes().bypasses(0, 1, "under Valgrind")
	})
	j := openMPI4.acrossHosts(t, "ring_size=4k", onRankOne(t, "valgrind -q"), openMPI4.program("bystander"), "sloppy").passes().routes(1, viaLocal)
	if reports := j.valgrindReports(); len(reports) != 1 || reports[0][1] != "Invalid read of size 1" {
		j.fatalf("want only the program's own mistake")
	}
	j = openMPI4.start(t, "-n 2 backends=none valgrind -q", openMPI4.program("window/passive"), "brief", t.TempDir()).passes().routes(0, viaTCP)
	if len(j.valgrindReports()) != 0 {
		j.fatalf("want no report of a correct program with a window")
	}
}

// valgrindReports leaves out the report that PMIx's own thread has.
func (j *job) valgrindReports() [][]string {
	reports := regexp.MustCompile(`(?m)^(?:==|--)\d+(?:==|--) (\S.*)`).FindAllStringSubmatch(j.output(), -1)
	return slices.DeleteFunc(reports, func(m []string) bool { return strings.HasPrefix(m[1], "Thread ") || strings.Contains(m[1], "writev") })
}

func TestBuffersOnADevice(t *testing.T) {
	t.Parallel()
	program := t.TempDir() + "/device"
	compile := openMPI5.compiler("@build/openmpi5/obj/mpi.flags", "-o", program, "test/e2e/testdata/device.c", "@build/openmpi5/obj/mpi.libs")
	outputOf(t, compile)
	const sizes = "swap 1 8 200 5000 40000 3000000 8"
	openMPI5.start(t, "-n 2", program, sizes).passes().routes(0, viaLocal)
	openMPI5.start(t, "-n 2 backends=none", program, sizes).passes().routes(0, viaTCP)
	openMPI5.start(t, "-n 2 flags=7", program, sizes).passes().routes(0, viaLocal)
}
