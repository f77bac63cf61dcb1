//go:build mpi

package e2e

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/shm/region/device"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
	"github.com/xensock/xensock/internal/testkit/scribble"
)

// movable makes ranks treat a region file as they treat a device that can be migrated.
const movable = "-x " + device.MovableVariable + "=1"

func (j *job) hadNoWrongByte() {
	j.t.Helper()
	j.didNotCrash()
	if strings.Contains(j.output(), "FAILED") {
		j.fatalf("a rank has received wrong bytes")
	}
}

// The next test shows that the variable has its effect.
func TestJobsPassOnGuardedRings(t *testing.T) {
	t.Parallel()
	for name, words := range map[string][]string{
		"sizes":   {"-n 2 ring_size=4k", traffic, "near 2040 4096"},
		"types":   {"-n 2", traffic, "types"},
		"threads": {"-n 2 --bind-to none", traffic, "threads"},
		"windows": {"-n 2", openMPI4.program("window/data"), "all 2 1 4064 70000"},
	} {
		t.Run(name, func(t *testing.T) {
			options := []string{movable, yield, "require_shm=1", over(RegionFile(t, 16<<20))}
			here.start(t, append(options, words...)...).passes().routes(0, viaRegion)
		})
	}
	t.Run("the helper", func(t *testing.T) {
		openMPI4.acrossHosts(t, movable, yield, over(RegionFile(t, 16<<20)), openMPI4.program("window/passive"), "brief", t.TempDir()).passes().routes(0, viaRegion)
	})
}

// A migration may replace any part of a ring, the payloads included.
func TestChangedPayloadsEndTheJob(t *testing.T) {
	fuzzkit.Rounds(t, 3, func(t *testing.T, random *rand.Rand) {
		s := scribble.New(t, random)
		// C reads all messages that are this short.
		j := here.start(t, movable, yield, "-n 2 require_shm=1 ring_size=4k eager_limit=1k max_send_size=1k peer_timeout=2", over(s.Path), traffic, "until /nonexistent")
		var pages scribble.Area
		Eventually(t, "both ranks have a status page, a state and a ring", func() bool {
			pages = append(pages, s.Fresh()...)
			return len(pages) >= 6
		})
		j.ready()
		s.During(t, s.Anything, pages, func() { j.fails(time.Minute, "link to rank ", "xsctl migrate").hadNoWrongByte() })
	})
}
