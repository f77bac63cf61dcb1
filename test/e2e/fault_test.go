//go:build mpi

package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

// hog takes all of a region but the given number of pages.
func hog(t *testing.T, path string, leave int64) string {
	backend := Must(grant.OpenRegion(path))
	t.Cleanup(func() { backend.Close() })
	_, _, err := backend.Offer(backend.Identity(), int(backend.Space().Free-leave*grant.PageSize))
	Check(t, err)
	return path
}

func TestBadRegionMeansTCPAndOneLine(t *testing.T) {
	t.Parallel()
	foreign := RegionFile(t, 1<<20)
	Check(t, os.WriteFile(foreign, append(make([]byte, 1<<20-1), 1), 0o600))
	for name, path := range map[string]string{
		"missing":   filepath.Join(t.TempDir(), "absent"),
		"empty":     RegionFile(t, 0),
		"too small": RegionFile(t, 8<<10),
		"foreign":   foreign,
		"full":      hog(t, RegionFile(t, 1<<20), 1),
	} {
		t.Run(name, func(t *testing.T) {
			here.start(t, "-n 2", over(path), traffic, "all 1 1000000").passes().routes(0, viaTCP).warnsOnce(path)
			here.start(t, "-n 2 require_shm=1", over(path), traffic, "one 1").fails(hang, "shared memory is required", path)
		})
	}
}

func TestBadRegionIsNoSecretBesideTCP(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "absent")
	const both = "-n 2 --mca btl xensock,tcp,self"
	here.start(t, both, over(path), traffic, "all 1").passes("to another BTL: region "+path).routes(0, viaOther)
	here.start(t, both, "require_shm=1", over(path), traffic, "one 1").fails(hang, "shared memory is required", path)
}

func TestNearlyFullRegionMeansSmallerRings(t *testing.T) {
	t.Parallel()
	j := here.start(t, "-n 2", over(hog(t, RegionFile(t, 1<<20), 9)), traffic, "all 1 1000000").passes().routes(0, viaRegion).routes(1, viaRegion)
	if r := j.reports(); min(r[[2]int{0, 1}].ring, r[[2]int{1, 0}].ring) >= 16<<10 {
		j.fatalf("no ring is smaller than usual")
	}
}

func TestKilledRankEndsTheJob(t *testing.T) {
	t.Parallel()
	onEveryRoute(t, func(t *testing.T, parameters, _ string) {
		// With recovery on, mpirun leaves the survivor alone: only xensock can end it.
		j := here.start(t, "-n 2 --enable-recovery", parameters, traffic, "until /nonexistent")
		Check(t, syscall.Kill(j.ready()[1], syscall.SIGKILL))
		select {
		case <-j.done:
		case <-time.After(10 * time.Second):
			j.fatalf("the job goes on")
		}
		j.prints("link to rank 1 on ", "the peer is gone")
	})
	j := here.start(t, "-n 2", traffic, "until /nonexistent")
	Check(t, syscall.Kill(j.ready()[1], syscall.SIGKILL))
	j.fails(10*time.Second, "link to rank 1 on ")
}

func TestStoppedRankIsNotDead(t *testing.T) {
	t.Parallel()
	onEveryRoute(t, func(t *testing.T, parameters, via string) {
		stop := filepath.Join(t.TempDir(), "stop")
		j := here.start(t, "-n 2 peer_timeout=1", parameters, traffic, "until", stop)
		pid := j.ready()[1]
		Check(t, syscall.Kill(pid, syscall.SIGSTOP))
		time.Sleep(3 * time.Second)
		Check(t, syscall.Kill(pid, syscall.SIGCONT), os.WriteFile(stop, nil, 0o600))
		j.passes().routes(0, via)
	})
}

func TestRegionIsFreeAfterKilledJobs(t *testing.T) { killJobs(t, 4) }

func killJobs(t *testing.T, count int) {
	path := RegionFile(t, 4<<20)
	before := freeBytes(path)
	for i := range count {
		j := here.start(t, "-n 2 --mca odls_base_sigkill_timeout 0", over(path), traffic, "until /nonexistent")
		pids := j.ready()
		if now := freeBytes(path); now >= before-2*grant.PageSize {
			j.fatalf("job %d holds no pages but its cards", i)
		}
		Check(t, syscall.Kill(pids[i%2], syscall.SIGKILL))
		_ = syscall.Kill(pids[1-i%2], syscall.SIGKILL) // mpirun may have been quicker
		j.fails(hang)
	}
	if after := freeBytes(path); after != before {
		t.Errorf("%d bytes free, %d before", after, before)
	}
}
