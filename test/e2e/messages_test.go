//go:build mpi

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// messageJobs runs testdata/messages, whose ranks are Go programs.
type messageJobs struct {
	launcher
	dir string
}

func buildMessages(t *testing.T, launch launcher, dir string) messageJobs {
	Check(t, os.WriteFile(filepath.Join(dir, "messages"), Must(os.ReadFile(goProgram(t, "messages", "test/e2e/testdata/messages", "build"))), 0o755))
	// mpirun ends a job when one of its own children fails.
	Check(t, os.WriteFile(filepath.Join(dir, "mortal"), []byte("#!/bin/sh\n"+dir+"/messages kill\nexit 0\n"), 0o755))
	return messageJobs{launch, dir}
}

func (m messageJobs) run(t *testing.T, options string) *job {
	return m.start(t, options, filepath.Join(m.dir, "messages"))
}

func (j *job) ranksPass(n int) *job {
	j.t.Helper()
	for rank := range n {
		j.succeeds(fmt.Sprintf("rank %d passed\n", rank))
	}
	return j
}

// checkMessages has a cluster run Go ranks on the hosts, with no further
// argument, and kills the last. The routes are those from rank 0.
func checkMessages(t *testing.T, launch launcher, dir, hosts string, routes ...string) {
	m := buildMessages(t, launch, dir)
	m.start(t, hosts, filepath.Join(dir, "mortal")).ranksPass(len(routes)).routes(0, routes...).
		prints(fmt.Sprintf("rank %d on ", len(routes)), "the peer is gone")
}

func TestGoRanks(t *testing.T) {
	t.Parallel()
	m := buildMessages(t, here, t.TempDir())
	t.Run("two jobs at once", func(t *testing.T) {
		first, second := m.run(t, "-n 3"), m.run(t, "-n 2 backends=region region="+RegionFile(t, 4<<20))
		first.ranksPass(3).routes(0, viaLocal, viaLocal)
		second.ranksPass(2).routes(0, viaRegion)
	})
	t.Run("tcp,self", func(t *testing.T) { m.run(t, "-n 2 --mca btl tcp,self").ranksPass(2).routes(0, viaTCP) })
	t.Run("too few file descriptors", func(t *testing.T) {
		ranks := append([]string{"ulimit -n 24; $app"}, slices.Repeat([]string{"exec $app"}, 15)...)
		openMPI5.goRanks(t, "key=test", ranks...).fails(wellBeforeTimeout, "missing: accept", "too many open files", "ulimit -n")
	})
	t.Run("a killed rank", func(t *testing.T) {
		onBothVersions(t, func(t *testing.T, version openMPI) {
			checkMessages(t, version.launcher, m.dir, "-n 3 -x HOME="+t.TempDir(), viaLocal, viaLocal)
		})
	})
}
