//go:build mpi

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/xensock/xensock/internal/admin/drain"
	"github.com/xensock/xensock/internal/shm/procstatus"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
)

// A placement says where each rank runs. A letter is a host, and a comma ends a guest. So in
// "aa,b,a", ranks 0 and 1 share a guest, and rank 3 has another guest on their host.
type placement string

func (p placement) hostOfEachRank() string { return strings.ReplaceAll(string(p), ",", "") }

// A placedJob runs on this machine. Each of its guests is an address of the loopback network, and each host is a region.
type placedJob struct {
	*job
	placement
	regions map[byte]string // by host
}

// collectivesCommand runs testdata/collectives with a seed that depends on the test.
func (m openMPI) collectivesCommand(t *testing.T, p placement, scenarios string) string {
	command := fmt.Sprintf("%s %s %d %s", m.program("collectives"), p, seed.Random(t).Uint32(), scenarios)
	t.Log(command)
	return command
}

// collectives starts that program. The options may end with a command that runs it.
func (m openMPI) collectives(t *testing.T, p placement, options, scenarios string) placedJob {
	j := placedJob{placement: p, regions: map[byte]string{}}
	var guests []string
	choice := []string{"case $OMPI_COMM_WORLD_RANK in"}
	for i, guest := range strings.Split(string(p), ",") {
		guests = append(guests, fmt.Sprintf("127.0.0.%d:%d", 2+i, len(guest)))
	}
	for rank, host := range []byte(p.hostOfEachRank()) {
		if j.regions[host] == "" {
			j.regions[host] = RegionFile(t, 32<<20)
		}
		choice = append(choice, fmt.Sprintf("%d) export OMPI_MCA_btl_xensock_region=%s ;;", rank, j.regions[host]))
	}
	command := m.collectivesCommand(t, p, scenarios)
	j.job = m.withSlots(t, strings.Join(guests, ","), yield, "backends=region", options, script(t, append(choice, "esac")...), command)
	return j
}

// served returns how many calls of a collective mca_coll_xensock has carried out in a rank.
func (j *job) served(rank int, collective string) int {
	line := regexp.MustCompile(fmt.Sprintf(`xensock: rank %d on \S+: collectives:.* %s=(\d+)`, rank, collective))
	found := line.FindStringSubmatch(j.output())
	if found == nil {
		return 0
	}
	return Must(strconv.Atoi(found[1]))
}

// An all-to-all is served only where links join all ranks.
var servedCollectives = []string{"barrier", "bcast", "reduce", "allreduce", "allgather"}

// servesAll checks that the component has carried out each kind of collective in every rank.
func (j *job) servesAll(ranks int) *job {
	j.t.Helper()
	for rank := range ranks {
		for _, collective := range servedCollectives {
			if j.served(rank, collective) == 0 {
				j.fatalf("mca_coll_xensock has served no %s in rank %d", collective, rank)
			}
		}
	}
	return j
}

func (j *job) servesNone() *job {
	j.t.Helper()
	if strings.Contains(j.output(), ": collectives:") {
		j.fatalf("mca_coll_xensock has served collectives")
	}
	return j
}

// passesOnRings checks that the component was in use, and that xensock has sent nothing over TCP within a host.
func (j placedJob) passesOnRings() {
	j.t.Helper()
	hosts := j.hostOfEachRank()
	j.passes().servesAll(len(hosts))
	isOneHost := strings.Trim(hosts, "a") == ""
	if isOneHost && j.served(0, "alltoall") == 0 {
		j.fatalf("mca_coll_xensock has served no alltoall")
	}
	onRings := make([]int64, len(hosts))
	for _, r := range j.reports() {
		if hosts[r.rank] == hosts[r.peer] && r.tcpSent > 0 {
			j.fatalf("rank %d has used TCP to its neighbour, rank %d", r.rank, r.peer)
		}
		onRings[r.rank] += r.shmSent
	}
	for rank, bytes := range onRings {
		hasNeighbour := strings.Count(hosts, hosts[rank:rank+1]) > 1
		if hasNeighbour && bytes < 100<<10 {
			j.fatalf("rank %d has sent only %d bytes on rings", rank, bytes)
		}
	}
}

func TestCollectivesFollowTheModel(t *testing.T) { collectivesFollowModel(t, 60) }

// collectivesFollowModel has that many rounds of random calls in each job.
func collectivesFollowModel(t *testing.T, rounds int) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for _, c := range []struct {
			name string
			placement
			options, more string
		}{
			{"two guests", "a,a", "", "sizes 1048576 order operators ahead"},
			{"five guests", "a,a,a,a,a", "", "sizes 65536 order operators"},
			{"interleaved hosts", "a,b,a,c,b,a", "", "order operators"},
			{"several ranks in a guest, beside other BTLs", "aa,a,b,bb", unnamed, "order"},
			{"small rings", "a,a,a", "ring_size=4k max_send_size=1k", "ahead"},
			{"guarded rings", "a,a,a,a", movable, ""},
		} {
			t.Run(c.name, func(t *testing.T) {
				m.collectives(t, c.placement, c.options, fmt.Sprint("rounds ", rounds, " ", c.more)).passesOnRings()
			})
		}
		t.Run("threads", func(t *testing.T) {
			m.collectives(t, "a,a,b,a", "", fmt.Sprint("threads ", rounds/3)).passesOnRings()
		})
	})
}

func TestAllgatherOnInterleavedHostsNeedsNoCopyOfItsResult(t *testing.T) {
	t.Parallel()
	j := openMPI4.collectives(t, "a,b,a,b,a", "", "memory")
	if j.passes().served(0, "allgather") == 0 {
		j.fatalf("mca_coll_xensock has served no allgather")
	}
}

// The program compares the ranks of one run. The second run has other rings, and other timing.
func TestInexactReductionsGiveTheSameBits(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for _, p := range []placement{"a,a,a,a,a", "a,b,a,b,a"} {
			first := m.collectives(t, p, "", "bits").passes("digest ")
			digest := regexp.MustCompile(`digest \w+\n`).FindString(first.output())
			if first.served(0, "allreduce") == 0 || first.served(0, "reduce") == 0 {
				first.fatalf("mca_coll_xensock has not served the reductions")
			}
			m.collectives(t, p, "ring_size=4k", "bits").passes(digest)
		}
	})
}

func TestDataCrossesTheNetworkOnceForEachHost(t *testing.T) {
	t.Parallel()
	const hosts, size = "a,b,b,a,b,a", 256 << 10
	// That many blocks must pass between the two hosts, in both directions together.
	needed := map[string]int{"bcast": 1, "reduce": 1, "allreduce": 2, "allgather": 6}
	onBothVersions(t, func(t *testing.T, m openMPI) {
		crossesOnce := func(options string) (once map[string]bool) {
			j := m.collectives(t, hosts, options, fmt.Sprint("network ", size)).passes()
			once = map[string]bool{}
			for collective, blocks := range needed {
				found := regexp.MustCompile(`each ` + collective + ` sent (\d+) bytes`).FindStringSubmatch(j.output())
				if found == nil {
					j.fatalf("the output lacks the bytes of %s", collective)
				}
				sent := Must(strconv.Atoi(found[1]))
				t.Logf("with %q, each %s has sent %.2f blocks", options, collective, float64(sent)/size)
				if sent < blocks*size {
					j.fatalf("the count has missed some of the data of %s", collective)
				}
				once[collective] = sent < blocks*size*11/10
			}
			return once
		}
		for _, options := range []string{"", unnamed} {
			for collective, once := range crossesOnce(options) {
				if !once {
					t.Errorf("with %q, the data of %s has crossed more than once", options, collective)
				}
			}
		}
		for collective, once := range crossesOnce(unnamed + " --mca coll ^xensock") {
			if once {
				t.Errorf("%s passes without the component, so this placement shows nothing", collective)
			}
		}
	})
}

// keepBusy starts a job that runs rounds of random calls until it is told to stop.
func (m openMPI) keepBusy(t *testing.T, p placement, options string) (placedJob, cutJob) {
	dir := t.TempDir()
	j := m.collectives(t, p, options, "until "+dir)
	return j, underWay(j.job, dir, len(p.hostOfEachRank()))
}

func TestCollectivesOutlastDrainsAndCuts(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		j, busy := m.keepBusy(t, "a,a,b,a", "")
		c, region := newCutter(busy), j.regions['a']
		cutAWhile := func() {
			for range 3 {
				c.cut(c.anyRank(), serving)
				c.pause()
			}
			c.awaitRounds(2)
		}
		for range 3 {
			cutAWhile()
			Check(t, drain.Start(t.Context(), region))
			cutAWhile()
			Check(t, drain.End(region))
			c.await("the job is back on the region", func() bool { return sharesMemory(c.pids[1]) })
		}
		c.tell("stop")
		j.passes().servesAll(len(c.pids))
		if r := j.reports()[[2]int{1, 0}]; r.shmSent == 0 || r.tcpSent == 0 {
			j.fatalf("want bytes on both paths, got %+v", r)
		}
	})
}

// sharesMemory reports whether a rank's status page shows a link on a region.
func sharesMemory(pid int) bool {
	return slices.ContainsFunc(Must(procstatus.OfThisGuest()), func(s procstatus.Status) bool {
		return s.PID == pid && slices.ContainsFunc(s.Links, func(row procstatus.Row) bool { return row.Backend == viaRegion })
	})
}

func TestOpenMPIKeepsTheCollectivesIfARankCannotTakePart(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for _, prefix := range []string{"env OMPI_MCA_coll=^xensock", "env OMPI_MCA_btl=tcp,self"} {
			j := m.collectives(t, "a,a,a", "--mca btl xensock,tcp,self "+onRankOne(t, prefix), "sizes 256")
			j.ends(wellBeforeTimeout)
			j.passes("has not loaded mca_coll_xensock.so").servesNone()
		}
	})
}

// With recovery on, mpirun leaves the survivors alone.
func TestADeathInACollectiveEndsTheJob(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		openMPI
		options string
	}{"4.1 with recovery": {openMPI4, "--enable-recovery"}, "4.1": {openMPI4, ""}, "5": {openMPI5, ""}} {
		t.Run(name, func(t *testing.T) {
			j, busy := c.keepBusy(t, "a,a,b,b", c.options)
			busy.awaitRounds(1)
			Check(t, syscall.Kill(busy.pids[1], syscall.SIGKILL))
			j.ends(wellBeforeTimeout)
			j.hadNoFailedCheck()
			for _, pid := range busy.pids {
				Eventually(t, "each rank has ended", func() bool { return Second(os.Stat(fmt.Sprint("/proc/", pid, "/fd/0"))) != nil })
			}
		})
	}
}

// The ranks print no report, but only the component passes the scenario "operators".
func TestCollectivesReturnAfterADeathUnderULFM(t *testing.T) {
	t.Parallel()
	j := openMPI5.collectives(t, "a,a,a,a,a,a,a,a", ulfm, "operators deaths")
	j.ends(wellBeforeTimeout)
	j.hadNoFailedCheck()
	if survivors := strings.Count(j.output(), " survived\n"); survivors != 2 {
		j.fatalf("%d ranks have survived, want 2", survivors)
	}
}

// A revoked barrier's late messages through the PML would spoil the next communicator's first collective.
func TestULFMLeavesCollectivesAcrossHostsToOpenMPI(t *testing.T) {
	t.Parallel()
	j := openMPI5.collectives(t, "a,a,b", ulfm, "order")
	j.passes("not all of its ranks are joined by rings")
}

// hadNoFailedCheck is hadNoWrongByte for a job in which the test has killed a rank.
func (j *job) hadNoFailedCheck() {
	j.t.Helper()
	if strings.Contains(j.output(), "FAILED") || strings.Contains(j.output(), "Process received signal") {
		j.fatalf("a check has failed, or a rank has crashed")
	}
}
