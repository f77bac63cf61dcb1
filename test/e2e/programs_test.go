//go:build mpi

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

// These test that whatever runs with Open MPI's own BTLs runs with xensock.

// onAll runs a test on every route of both versions.
func onAll(t *testing.T, test func(t *testing.T, m openMPI, parameters, via string)) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		onEveryRoute(t, func(t *testing.T, parameters, via string) { test(t, m, parameters, via) })
	})
}

// ownPIDs makes each rank process 1 of a namespace of its own.
const ownPIDs = "unshare --map-current-user --pid --fork --kill-child"

func (m openMPI) pythonHabits() string {
	return m.python + " " + filepath.Join(root, "test/e2e/testdata/habits.py")
}

// freeBytes is what the next job would find in a region.
func freeBytes(region string) int64 {
	backend := Must(grant.OpenRegion(region))
	defer backend.Close()
	return backend.Space().Free
}

func TestSignalsChildrenAndThreads(t *testing.T) {
	t.Parallel()
	onAll(t, func(t *testing.T, m openMPI, parameters, via string) {
		m.start(t, "-n 4", parameters, m.program("habits"), "all").passes().routes(0, via, via, via)
	})
}

func TestPython(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.start(t, "-n 2", over(RegionFile(t, 4<<20)), m.pythonHabits()).passes().routes(0, viaRegion)
	})
}

func TestTwoJobsWithTheSamePIDs(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for via, parameters := range map[string]string{viaLocal: "backends=local", viaRegion: over(RegionFile(t, 16<<20))} {
			stop := filepath.Join(t.TempDir(), "stop")
			first := m.start(t, "-n 2", parameters, ownPIDs, m.program("traffic"), "until", stop)
			if pids := first.ready(); pids != [2]int{1, 1} {
				first.fatalf("the ranks are processes %v", pids)
			}
			m.start(t, "-n 2", parameters, ownPIDs, m.program("traffic"), "all 1 1000000").passes().routes(0, via)
			Check(t, os.WriteFile(stop, nil, 0o600))
			first.passes().routes(0, via)
		}
	})
}

func TestMoreRanksThanCoresThatNeverYield(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.start(t, "-n 4 --mca mpi_yield_when_idle 0", onOneCore(t), m.program("traffic"), "all 1 100000").
			passes().routes(0, viaLocal, viaLocal, viaLocal)
	})
}

func Test16RanksFit16MiB(t *testing.T) { crowdFits(t, 16, 16<<20) }

// crowdFits has all ranks talk to all through a region.
func crowdFits(t *testing.T, ranks int, region int64) {
	dir := t.TempDir()
	here.start(t, "-n", fmt.Sprint(ranks), "--output-filename", dir, over(RegionFile(t, region)), traffic, "all 1 40000").passes()
	// In mpirun's own output, so many lines break into each other.
	var whole job
	for _, file := range Must(filepath.Glob(filepath.Join(dir, "*/rank.*/stderr"))) {
		whole.out.Write(Must(os.ReadFile(file)))
	}
	reports := whole.reports()
	for pair, r := range reports {
		if r.path != "shm" || r.shmSent < 40000 || r.tcpSent > 0 {
			t.Fatalf("ranks %v: %+v", pair, r)
		}
	}
	if len(reports) != ranks*(ranks-1) {
		t.Errorf("%d links were reported", len(reports))
	}
}

var otherJobsLine = regexp.MustCompile(`xensock: rank \d+ of job (\S+) on \S+: peer rank \d+ of job (\S+) on \S+: .*`)

// routesBetweenJobs checks the number of reports about another job's ranks, and that all their bytes went one way.
func (j *job) routesBetweenJobs(count int, via string) {
	j.t.Helper()
	want := regexp.MustCompile(`path=shm .* shm_sent=[1-9].* tcp_sent=0 .*through the ` + via + ` back end`)
	if via == viaTCP {
		want = regexp.MustCompile(`path=tcp .* shm_sent=0 .* tcp_sent=[1-9]`)
	}
	lines := otherJobsLine.FindAllStringSubmatch(j.output(), -1)
	if len(lines) != count || slices.ContainsFunc(lines, func(m []string) bool { return m[1] == m[2] || !want.MatchString(m[0]) }) {
		j.fatalf("want %d reports between jobs, all of %s", count, via)
	}
}

func TestSpawnAgainAndAgain(t *testing.T) {
	onAll(t, func(t *testing.T, m openMPI, parameters, via string) {
		// With any BTL, the mpirun of 4.1 can hang if it starts children as others are ending.
		rounds := map[int]int{4: 1, 5: 2}[m.major]
		// In each round, two parents and two children report on each other.
		m.start(t, "-n 2", parameters, m.program("spawn"), "again", fmt.Sprint(rounds)).passes().routes(0, via).routesBetweenJobs(rounds*8, via)
	})
}

func TestSpawnedRankEndsWithoutFinalize(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		// So that it is not mpirun that ends the parent.
		lenient := map[int]string{4: "--mca orte_allowed_exit_without_sync 1", 5: "--prtemca prte_allowed_exit_without_sync 1"}[m.major]
		if j := m.start(t, "-n 1", lenient, m.program("spawn"), "outlive").passes(); strings.Contains(j.output(), "link to") {
			j.fatalf("the parent hears of a process that had disconnected")
		}
		m.start(t, "-n 1", lenient, m.program("spawn"), "deserted").fails(time.Minute, "link to rank 0 of job [", "the peer is gone")
	})
}

func TestForkedChildHidesNoDeath(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		region := RegionFile(t, 4<<20)
		before := freeBytes(region)
		j := m.start(t, "-n 2", over(region), m.program("death"), "orphan", t.TempDir())
		Check(t, syscall.Kill(j.ready()[1], syscall.SIGKILL))
		j.fails(30*time.Second, "link to rank 1 on ", "the peer is gone")
		if after := freeBytes(region); after != before {
			t.Errorf("%d bytes free, %d before", after, before)
		}
	})
}

// The barrier in MPI_Finalize is mpirun's, and hangs on a death that mpirun had not seen before it.
const ulfm = "--with-ft ulfm --mca async_mpi_finalize 1"

func TestSurvivorsGoOnUnderULFM(t *testing.T) {
	t.Parallel()
	m := openMPI5
	onEveryRoute(t, func(t *testing.T, parameters, via string) {
		j := m.start(t, "-n 4", ulfm, parameters, m.program("death"), "survive", t.TempDir())
		Check(t, syscall.Kill(j.ready()[1], syscall.SIGKILL))
		j.printsWithin(30*time.Second, "survived\n")
		j.passes("link to rank 1 on ").routes(0, via, via, via)
	})
}

// Ranks that abort at once trip up mpirun in about one job of four, so there are several.
func TestRequiredMemoryEndsTheJobUnderULFM(t *testing.T) {
	var jobs [8]*job
	for i := range jobs {
		jobs[i] = openMPI5.start(t, "-n 2", ulfm, "require_shm=1", over("/nonexistent"), openMPI5.program("traffic"), "one 1")
	}
	for _, j := range jobs {
		j.fails(time.Minute, "shared memory is required")
	}
}

func TestSessionsOneAfterAnother(t *testing.T) {
	t.Parallel()
	onEveryRoute(t, func(t *testing.T, parameters, via string) {
		openMPI5.start(t, "-n 2", parameters, openMPI5.program("sessions")).passes().routes(0, via)
	})
}
