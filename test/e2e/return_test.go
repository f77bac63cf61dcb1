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
			j := here.start(t, "-n 2 --mca btl xensock,tcp,self", over(region), traffic, "until", stop)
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

// A drained guest may come back on its peer's host. A symbolic link stands for the guest's device here.
func TestJobThatBeginsInADrainFindsAnotherRegion(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		away, home, dir := RegionFile(t, 4<<20), RegionFile(t, 4<<20), t.TempDir()
		device, stop := filepath.Join(dir, "device"), filepath.Join(dir, "stop")
		Check(t, grant.DrainRegion(away, [16]byte{}))
		Check(t, os.Symlink(away, device))
		start := func(options string, scenario ...string) *job {
			moving := onRankOne(t, "env OMPI_MCA_btl_xensock_region="+device)
			return m.start(t, append([]string{"-n 2", options, over(home), moving, m.program("traffic")}, scenario...)...)
		}
		const besideTCP = "--mca btl xensock,tcp,self"
		// With openib's bid, tcp stands for a faster network.
		start(besideTCP+" --mca btl_tcp_exclusivity 1024", "all 1").passes().bypasses(1, 0, "this guest is drained")
		start(besideTCP+","+m.sharedMemoryBTL, "all 1").passes().bypasses(1, 0, "on one machine")
		start(besideTCP+" require_shm=1", "all 1").fails(hang, "this guest is drained")

		start(besideTCP, "until", stop).returns(stop, "this guest is drained", func() {
			Check(t, os.Symlink(home, device+".new"))
			Check(t, os.Rename(device+".new", device))
		})
	})
}
