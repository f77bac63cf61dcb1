//go:build mpi

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

// returns checks that a job of "traffic until" is on TCP for a reason, and takes to the
// region once cure has been called.
func (j *job) returns(stop, why string, cure func()) {
	j.t.Helper()
	pids := j.ready()
	for _, pid := range pids {
		Eventually(j.t, "the job runs on TCP, because "+why, func() bool {
			row := rowOf(pid)
			return row.TCPSent > 0 && strings.Contains(row.Why, why)
		})
	}
	cure()
	Eventually(j.t, "the job runs on the region", func() bool {
		row := rowOf(pids[0])
		return row.Backend == viaRegion && row.SharedSent > 0 && row.Why == ""
	})
	Check(j.t, os.WriteFile(stop, nil, 0o600))
	j.passes().warnsOnce(why)
}

func TestJobWaitsForRoomOnAFullTmpfs(t *testing.T) {
	t.Parallel()
	for name, formatted := range map[string]bool{"blank": false, "formatted": true} {
		t.Run(name, func(t *testing.T) {
			// This has room for the first rings, but not for all of their growth.
			tmpfs := NewTmpfs(t, 512<<10)
			region, stop := tmpfs.SparseFile("region", 16<<20), filepath.Join(t.TempDir(), "stop")
			if formatted {
				Check(t, Must(grant.OpenRegion(region)).Close())
			}
			tmpfs.Fill()
			j := here.start(t, "-n 2", over(region), traffic, "until", stop)
			j.returns(stop, "the file system has no room", tmpfs.MakeRoom)
		})
	}
}

// Open MPI's own TCP would take the peer for good, unless xensock bids for it.
func TestJobThatBeginsInADrainReturns(t *testing.T) {
	t.Parallel()
	region, stop := RegionFile(t, 4<<20), filepath.Join(t.TempDir(), "stop")
	Check(t, grant.DrainRegion(region, [16]byte{}))
	j := here.start(t, "-n 2 --mca btl xensock,tcp,self", over(region), traffic, "until", stop)
	j.returns(stop, "this guest is drained", func() { Check(t, grant.ResumeRegion(region, [16]byte{})) })
}
