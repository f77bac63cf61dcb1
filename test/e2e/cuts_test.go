//go:build mpi

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/link/frame"
	. "github.com/xensock/xensock/internal/testkit"
)

func TestAJobSurvives100Cuts(t *testing.T) {
	t.Parallel()
	t.Run("three ranks", func(t *testing.T) { openMPI4.survivesCuts(t, 3, "rounds", 100) })
	t.Run("threads under 5", func(t *testing.T) { openMPI5.survivesCuts(t, 2, "threads", 100) })
}

func (m openMPI) survivesCuts(t *testing.T, ranks int, scenario string, cuts int) {
	onEveryRoute(t, func(t *testing.T, parameters, via string) {
		m.startCutter(t, ranks, parameters, scenario).survives(cuts, via)
	})
}

// survives counts only the cuts of connections that serve a link.
func (c *cutter) survives(cuts int, via string) {
	const batch = 10
	for range cuts / batch {
		for range batch {
			rank := c.anyRank()
			c.cut(rank, serving)
			c.pause()
			c.try(rank, greeting)
		}
		c.cutReconnections(c.anyRank())
		c.awaitRounds(1)
	}
	c.tell("stop")
	c.cutToTheEnd()
	c.passesQuietly(via)
}

func TestCutsDuringFinalizeLoseNothing(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		onEveryRoute(t, func(t *testing.T, parameters, via string) {
			// Without Open MPI's barrier in MPI_Finalize, the sender really does close first.
			c := m.startCutter(t, 3, "--mca async_mpi_finalize 1 "+parameters, "hasty")
			for range 10 {
				c.cut(0, serving)
				c.pause()
			}
			c.tell("go")
			c.cutToTheEnd()
			c.passesQuietly(via)
		})
	})
}

func TestAJobSurvivesASilentDrop(t *testing.T) {
	t.Parallel()
	onRingAndTCP(t, func(t *testing.T, parameters, via string) {
		// A short timeout makes the link look at its connection more often.
		c := openMPI4.startCutter(t, 2, "peer_timeout=6 "+parameters, "rounds")
		silenced := c.silence()
		c.awaitNewFlows(silenced)
		c.awaitRounds(2)
		c.tell("stop")
		c.passesQuietly(via)
	})
}

// stoppedEarly returns a job whose rank 0 has waited for rank 1's first answer for longer than peer_timeout.
func stoppedEarly(t *testing.T, options string) *cutter {
	c := openMPI4.startCutter(t, 2, "peer_timeout=1 "+options, "late")
	c.stop(1)
	c.tell("go")
	c.printsWithin(time.Minute, "still waiting for rank 1")
	return c
}

func TestARankStoppedBeforeItsFirstMessageIsWaitedFor(t *testing.T) {
	t.Parallel()
	onRingAndTCP(t, func(t *testing.T, parameters, via string) {
		t.Parallel()
		c := stoppedEarly(t, parameters)
		// The stop outlasts rank 0's patience with its first calls, which it keeps open beside the next.
		first := c.awaitNewFlows(nil)
		c.await("rank 0 has called again", func() bool { return len(c.flows()) > len(first) })
		Check(t, c.ranks[1].Signal(syscall.SIGCONT))
		c.passes().routes(0, via).routes(1, via).printsOnce("still waiting")
	})
}

// With recovery on, mpirun leaves the survivor alone. With no timeout, only a new call can show the death.
func TestARankKilledDuringAnOutageEndsTheJob(t *testing.T) {
	t.Parallel()
	const alone = "--enable-recovery "
	kill := func(c *cutter, limit time.Duration, texts ...string) {
		c.t.Helper()
		Check(c.t, c.ranks[1].Signal(syscall.SIGKILL))
		c.ends(limit)
		c.prints("link to rank 1 on ").prints(texts...)
	}
	t.Run("before its first message", func(t *testing.T) { kill(stoppedEarly(t, alone), 10*time.Second, "refused") })
	onRingAndTCP(t, func(t *testing.T, parameters, _ string) {
		t.Parallel()
		options := alone + "peer_timeout=0 " + parameters
		t.Run("while stopped", func(t *testing.T) {
			c := openMPI4.startCutter(t, 2, options, "rounds")
			c.stop(1)
			kill(c, 10*time.Second, "the peer is gone")
		})
		t.Run("during a reconnection", func(t *testing.T) {
			c := openMPI4.startCutter(t, 2, options, "rounds")
			c.stop(1)
			c.cut(1, serving)
			c.cut(0, greeting)
			kill(c, 10*time.Second, "the peer is gone")
		})
		t.Run("during a silent drop", func(t *testing.T) {
			c := openMPI4.startCutter(t, 2, options, "rounds")
			c.silence()
			// The dead rank's reset vanishes too, so the survivor must first notice the silence.
			kill(c, frame.MaxPingInterval+10*time.Second, "the peer is gone")
		})
	})
}
