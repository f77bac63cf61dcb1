//go:build mpi

package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

// payloadText fills the messages of testdata/marked.c.
const payloadText = "for-this-job-only."

func payloadIn(region string) int {
	return bytes.Count(Must(os.ReadFile(region)), []byte(payloadText))
}

// wantNothingLeft looks without writing, so that it does none of the clearing itself.
func wantNothingLeft(j *job, region string) {
	j.t.Helper()
	if copies := payloadIn(region); copies != 0 {
		j.fatalf("the region still has %d copies of the payload's text", copies)
	}
	space := Must(grant.ObserveRegion(region)).Space
	file := Must(os.ReadFile(region))
	pages := file[int64(len(file))-space.Total:]
	if zeros := bytes.Count(pages, []byte{0}); space.Free != space.Total || zeros != len(pages) {
		j.fatalf("the region has %+v, and %d bytes of its pages are not zero", space, len(pages)-zeros)
	}
}

func TestFinishedJobLeavesNoPayload(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		region := RegionFile(t, 8<<20)
		j := m.start(t, "-n 2", over(region), m.program("marked"), "finish", payloadText)
		j.passes().routes(0, viaRegion).routes(1, viaRegion)
		if ring := j.reports()[[2]int{0, 1}].ring; ring <= 16<<10 {
			j.fatalf("the ring has not grown: it has %d bytes", ring)
		}
		wantNothingLeft(j, region)
	})
}

func TestKilledJobLeavesNoPayloadOnceReclaimed(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		region := RegionFile(t, 8<<20)
		j := m.start(t, "-n 2 --mca odls_base_sigkill_timeout 0", over(region), m.program("marked"), "wait", payloadText)
		killTogether(t, j.ready())
		j.fails(hang)
		if payloadIn(region) == 0 {
			j.fatalf("the payload did not go through the region")
		}
		outputOf(t, exec.CommandContext(t.Context(), filepath.Join(build, "bin", "xsctl"), "region", "reclaim", region))
		wantNothingLeft(j, region)
	})
}

// killTogether returns once both ranks have exited. It stops them first, so that
// neither outlives the other and clears up after it.
func killTogether(t *testing.T, pids [2]int) {
	var ranks []int
	for _, pid := range pids {
		rank := Must(unix.PidfdOpen(pid, 0))
		defer unix.Close(rank)
		Check(t, unix.PidfdSendSignal(rank, syscall.SIGSTOP, nil, 0))
		ranks = append(ranks, rank)
	}
	for _, rank := range ranks {
		_ = unix.PidfdSendSignal(rank, syscall.SIGKILL, nil, 0) // mpirun may have been quicker
	}
	for _, rank := range ranks {
		Eventually(t, "a killed rank has exited", func() bool {
			exited, _ := unix.Poll([]unix.PollFd{{Fd: int32(rank), Events: unix.POLLIN}}, 0)
			return exited == 1
		})
	}
}
