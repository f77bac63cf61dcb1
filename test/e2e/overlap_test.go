//go:build mpi

package e2e

import (
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// The sender stays outside MPI until its messages have arrived, so nothing here is timed.
func TestMessagesArriveWhileTheSenderComputes(t *testing.T) {
	onBothVersions(t, func(t *testing.T, version openMPI) {
		run := func(t *testing.T, options, scenario, via string) {
			version.start(t, "-n 2", yield, options, version.program("overlap"), scenario, t.TempDir()).passes().routes(0, via)
		}
		onRingAndTCP(t, func(t *testing.T, parameters, via string) { run(t, parameters, "single", via) })
		t.Run("threads, and guarded rings", func(t *testing.T) {
			run(t, "-x XENSOCK_MOVABLE=1 backends=region region="+RegionFile(t, 16<<20), "threaded", viaRegion)
		})
		t.Run("only short messages", func(t *testing.T) { run(t, "", "flood", viaLocal) })
	})
}
