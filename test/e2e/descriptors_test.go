//go:build mpi

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestRankOutOfDescriptors(t *testing.T) {
	t.Parallel()
	const (
		dialer, acceptor = 0, 1
		cure             = "too many open files (this process is limited to 200 file descriptors: raise ulimit -n"
		soon             = time.Minute // against a peer_timeout of two
	)
	onBothVersions(t, func(t *testing.T, m openMPI) {
		t.Parallel()
		start := func(parameters string, rank, free int) *job {
			ready := filepath.Join(t.TempDir(), "ready")
			return m.start(t, "-n 2 --mca odls_base_sigkill_timeout 0", parameters, m.program("descriptors"), fmt.Sprint("leave ", rank, free), ready)
		}
		// The jobs mostly wait, so they run side by side.
		cannotDial := start("", dialer, 0)
		cannotAccept := start("", acceptor, 0)
		noPages := start("backends=local", acceptor, 1)
		halfThePages := start("backends=local", acceptor, 3)
		inRegion := start(over(RegionFile(t, 1<<20)), dialer, 1)

		cannotDial.fails(soon, "link to rank 1 on ", "cannot connect", cure)
		cannotAccept.fails(soon, "it cut the link, saying \"each peer takes a file descriptor: "+cure)
		noPages.passes().routes(0, viaTCP).warnsOnce("using TCP to rank 0", cure)
		halfThePages.passes().routes(0, viaTCP).warnsOnce("using TCP to rank 0", cure)
		inRegion.passes().routes(0, viaRegion)
		for _, j := range []*job{cannotDial, cannotAccept, noPages, halfThePages} {
			if strings.Contains(j.output(), "firewall") {
				j.fatalf("the firewall is blamed")
			}
		}
	})
}
