//go:build mpi

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/drain"
	"github.com/xensock/xensock/internal/shm/procstatus"
	. "github.com/xensock/xensock/internal/testkit"
)

// rowOf returns what the status page of a rank with one peer says of that link.
func rowOf(pid int) procstatus.Row {
	cards := Must(procstatus.OfThisGuest())
	if i := slices.IndexFunc(cards, func(c procstatus.Status) bool { return c.PID == pid && len(c.Links) == 1 }); i >= 0 {
		return cards[i].Links[0]
	}
	return procstatus.Row{}
}

func TestJobFollowsADrain(t *testing.T) { followsADrain(t, "traffic") }

func TestWindowFollowsADrain(t *testing.T) { followsADrain(t, "window/data") }

func followsADrain(t *testing.T, program string) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		region, stop := RegionFile(t, 4<<20), filepath.Join(t.TempDir(), "stop")
		j := m.start(t, "-n 2 require_shm=1", over(region), m.program(program), "until", stop)
		pids := j.ready()

		Check(t, syscall.Kill(pids[1], syscall.SIGSTOP))
		brief, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		err := drain.Start(brief, region)
		Check(t, syscall.Kill(pids[1], syscall.SIGCONT))
		if err == nil || !strings.Contains(err.Error(), fmt.Sprint("process ", pids[1])) || !strings.Contains(err.Error(), "rank 1") {
			j.fatalf("with a stopped rank: %v", err)
		}

		ctx, cancel := context.WithTimeout(t.Context(), hang)
		defer cancel()
		Check(t, drain.Start(ctx, region))
		var drained procstatus.Row
		Eventually(t, "the job runs on TCP", func() bool {
			drained = rowOf(pids[0])
			return drained.TCP == 1 && drained.TCPSent > 0 && strings.Contains(drained.Why, "drained")
		})
		if s := Must(grant.InspectRegion(region)).Space; s.Free != s.Total {
			j.fatalf("drained, the region has %+v", s)
		}
		Check(t, drain.End(region))
		Eventually(t, "the job runs on the region", func() bool {
			row := rowOf(pids[0])
			return row.Backend == viaRegion && row.SharedSent > drained.SharedSent
		})
		Check(t, os.WriteFile(stop, nil, 0o600))
		j.passes()
	})
}

func TestReplacedRegionEndsTheJob(t *testing.T) {
	t.Parallel()
	region := RegionFile(t, 4<<20)
	j := here.start(t, "-n 2", over(region), traffic, "until /nonexistent")
	j.ready()
	file := Must(os.OpenFile(region, os.O_WRONLY, 0))
	Check(t, Second(file.Write(make([]byte, grant.PageSize))), file.Close())
	j.fails(10*time.Second, "replaced", "xsctl migrate")
}
