//go:build mpi

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
	"github.com/xensock/xensock/test/internal/sever"
)

// A cutJob is a job of testdata/window/cuts.c, or of another program that reports its rounds as that one does.
type cutJob struct {
	*job
	dir  string
	pids []int
}

// startCutJob returns once all ranks are under way.
func startCutJob(t *testing.T, launch launcher, m openMPI, dir string, ranks int, options, scenario string) cutJob {
	return underWay(launch.start(t, fmt.Sprint("-n ", ranks), options, m.program("window/cuts"), scenario, dir), dir, ranks)
}

// underWay returns once all ranks are ready. The job looks for the test's words in dir.
func underWay(started *job, dir string, ranks int) cutJob {
	j := cutJob{started, dir, make([]int, ranks)}
	j.await("all ranks are ready", func() bool {
		for _, found := range regexp.MustCompile(`ready (\d) (\d+)\n`).FindAllStringSubmatch(j.output(), -1) {
			j.pids[Must(strconv.Atoi(found[1]))] = Must(strconv.Atoi(found[2]))
		}
		return !slices.Contains(j.pids, 0)
	})
	return j
}

func (j cutJob) tell(word string) { Check(j.t, os.WriteFile(filepath.Join(j.dir, word), nil, 0o644)) }

func (j cutJob) hasEnded() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// await fails if the job ends first.
func (j cutJob) await(what string, holds func() bool) {
	j.t.Helper()
	began := time.Now()
	for ; !holds(); time.Sleep(time.Millisecond) {
		if j.hasEnded() || time.Since(began) > hang/4 {
			j.fatalf("never true: %s", what)
		}
	}
	if waited := time.Since(began); waited > time.Second {
		j.t.Logf("after %v, %s", waited.Round(time.Second), what)
	}
}

// awaitRounds returns when so many more rounds have ended.
func (j cutJob) awaitRounds(more int) {
	j.t.Helper()
	rounds := func() int { return strings.Count(j.output(), "round\n") }
	due := rounds() + more
	j.await("the job goes on", func() bool { return rounds() >= due })
}

// collectivesReport matches the report's lines on who has served the collectives.
var collectivesReport = regexp.MustCompile(`: collectives: |: leaving a communicator's collectives to `)

// passesQuietly checks every pair's route, and that no rank has complained.
func (j cutJob) passesQuietly(via string) {
	j.t.Helper()
	j.passes()
	for rank := range j.pids {
		j.routes(rank, slices.Repeat([]string{via}, len(j.pids)-1)...)
	}
	reported := len(j.reports()) + len(collectivesReport.FindAllString(j.output(), -1))
	if strings.Count(j.output(), "xensock:") != reported {
		j.fatalf("xensock has printed more than its report")
	}
}

// A cutter cuts the connections between the ranks of a job on this machine.
type cutter struct {
	cutJob
	random *rand.Rand
	ranks  []*sever.Process
	addrs  []netip.AddrPort // at which the ranks listen
}

func (m openMPI) startCutter(t *testing.T, ranks int, options, scenario string) *cutter {
	return newCutter(startCutJob(t, m.launcher, m, t.TempDir(), ranks, "--bind-to none "+yield+" "+options, scenario))
}

func newCutter(j cutJob) *cutter {
	t := j.t
	c := &cutter{cutJob: j, random: seed.Random(t)}
	for _, pid := range c.pids {
		rank := Must(sever.Open(pid))
		t.Cleanup(func() {
			_ = rank.Signal(syscall.SIGKILL) // a failed test may have left it stopped
			rank.Close()
		})
		c.ranks = append(c.ranks, rank)
		Check(t, rank.Visit(func(s sever.Socket) {
			if s.Listens() {
				c.addrs = append(c.addrs, s.Flow().Local)
			}
		}))
	}
	return c
}

// connections visits a rank's live connections to other ranks, and not the one to mpirun.
func (c *cutter) connections(rank int, visit func(sever.Socket)) {
	Check(c.t, c.ranks[rank].Visit(func(s sever.Socket) {
		flow := s.Flow()
		if s.Established() && (slices.Contains(c.addrs, flow.Local) || slices.Contains(c.addrs, flow.Remote)) {
			visit(s)
		}
	}))
}

// A phase tells the connections that serve a link from those that are still in their handshake.
type phase bool

const serving, greeting phase = true, false

// try gives a reset or a FIN to each of a rank's connections in a phase, and returns how many it has hit.
func (c *cutter) try(rank int, p phase) (hits int) {
	c.connections(rank, func(s sever.Socket) {
		if phase(s.ServesRanks()) != p {
			return
		}
		harms := s.RankCuts()
		harm := harms[c.random.IntN(len(harms))]
		if harm() == nil {
			hits++
		}
	})
	return hits
}

// cut is try, repeated until it hits.
func (c *cutter) cut(rank int, p phase) (hits int) {
	c.t.Helper()
	c.await(fmt.Sprintf("rank %d has a connection to cut", rank), func() bool {
		hits = c.try(rank, p)
		return hits > 0
	})
	return hits
}

// cutReconnections stops a rank, so that the calls to it stay in their handshake, and cuts some of those.
func (c *cutter) cutReconnections(stopped int) {
	c.t.Helper()
	c.awaitLinks()
	c.stop(stopped)
	c.cut(stopped, serving)
	for range 1 + c.random.IntN(3) {
		c.cut((stopped+1)%len(c.ranks), greeting)
	}
	Check(c.t, c.ranks[stopped].Signal(syscall.SIGCONT))
}

// awaitLinks returns when every rank has one connection for each peer.
func (c *cutter) awaitLinks() {
	c.t.Helper()
	c.await("each link has one connection", func() bool {
		var ends, unproved int
		for rank := range c.ranks {
			c.connections(rank, func(s sever.Socket) {
				ends++
				if !s.ServesRanks() {
					unproved++
				}
			})
		}
		return unproved == 0 && ends == len(c.ranks)*(len(c.ranks)-1)
	})
}

// stop returns once all the rank's threads have stopped.
func (c *cutter) stop(rank int) {
	c.t.Helper()
	Check(c.t, c.ranks[rank].Signal(syscall.SIGSTOP))
	c.await("the rank has stopped", func() bool {
		threads := Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", c.pids[rank])))
		return !slices.ContainsFunc(threads, func(path string) bool {
			stat, _ := os.ReadFile(path) // a thread may end meanwhile
			return !strings.Contains(string(stat), ") T ")
		})
	})
}

// silence makes the packets of all the job's present connections vanish, and returns their
// flows. New ones get through.
func (c *cutter) silence() (silenced []sever.Flow) {
	c.awaitLinks()
	for rank := range c.ranks {
		c.connections(rank, func(s sever.Socket) {
			silenced = append(silenced, s.Flow())
			Check(c.t, s.Silence())
		})
	}
	return silenced
}

func (c *cutter) anyRank() int { return c.random.IntN(len(c.ranks)) }

func (c *cutter) pause() {
	time.Sleep(time.Duration(c.random.Int64N(int64(time.Millisecond) << c.random.IntN(5))))
}

// cutToTheEnd keeps cutting until the job has ended.
func (c *cutter) cutToTheEnd() {
	for !c.hasEnded() {
		c.try(c.anyRank(), serving)
		c.pause()
	}
}

// flows returns rank 0's connections.
func (c *cutter) flows() (all []sever.Flow) {
	c.connections(0, func(s sever.Socket) { all = append(all, s.Flow()) })
	return all
}

// awaitNewFlows returns rank 0's connections once it has some, and none of the old ones.
func (c *cutter) awaitNewFlows(old []sever.Flow) (now []sever.Flow) {
	c.t.Helper()
	c.await("rank 0 has new connections", func() bool {
		now = c.flows()
		return len(now) > 0 && !slices.ContainsFunc(now, func(f sever.Flow) bool { return slices.Contains(old, f) })
	})
	return now
}
