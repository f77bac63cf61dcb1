//go:build mpi

package e2e

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
	"github.com/xensock/xensock/internal/testkit/scribble"
)

// Open MPI's own headers hold pointers, so these leave the payload alone.

func (j *job) didNotCrash() {
	j.t.Helper()
	if strings.Contains(j.output(), "Signal") || strings.Contains(j.output(), "on signal") || strings.Contains(j.output(), "goroutine ") {
		j.fatalf("a rank has crashed")
	}
}

func TestScribbledHeadersEndTheJob(t *testing.T) {
	fuzzkit.Rounds(t, 2, func(t *testing.T, random *rand.Rand) {
		s := scribble.New(t, random)
		// C reads all messages that are this short.
		j := here.start(t, "-n 2 --mca mpi_yield_when_idle 1 require_shm=1 ring_size=4k eager_limit=1k max_send_size=1k peer_timeout=2", over(s.Path), traffic, "until /nonexistent")
		var pages scribble.Area
		Eventually(t, "both ranks have a status page, a state and a ring", func() bool {
			pages = append(pages, s.Fresh()...)
			return len(pages) >= 6
		})
		s.During(t, s.Header, pages, func() { j.fails(time.Minute, "link to rank ", "ring is corrupt").didNotCrash() })
	})
}

func TestScribbledTablesDoNotCrashAJob(t *testing.T) {
	fuzzkit.Rounds(t, 1, func(t *testing.T, random *rand.Rand) {
		s, stop := scribble.New(t, random), filepath.Join(t.TempDir(), "stop")
		j := here.start(t, "-n 2 --mca mpi_yield_when_idle 1 require_shm=1 ring_size=16k", over(s.Path), traffic, "until", stop)
		j.ready()
		s.During(t, s.Anything, s.Tables(), func() {
			time.Sleep(1200 * time.Millisecond) // a rank looks at its region once a second
			Check(t, os.WriteFile(stop, nil, 0o600))
			<-j.done
		})
		j.didNotCrash()
		if j.err == nil {
			j.passes()
		} else {
			j.prints("link to rank ", s.Path) // the damage has passed for the region's loss
		}
	})
}
