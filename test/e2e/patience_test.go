//go:build mpi

package e2e

import (
	"path/filepath"
	"testing"
)

func TestEagerMessagesDoNotWaitForTheirSender(t *testing.T) {
	t.Parallel()
	onEveryRoute(t, func(t *testing.T, parameters, via string) {
		// One finds no link, and one a ring that must grow.
		here.start(t, "-n 2", parameters, openMPI4.program("patience"), "away", filepath.Join(t.TempDir(), "got"), "8 20000 8").passes().routes(0, via)
	})
}

func TestQuietPeersAreHeardBesideABusyOne(t *testing.T) {
	program := openMPI4.program("patience") + " rare"
	onEveryRoute(t, func(t *testing.T, parameters, via string) {
		here.start(t, "-n 4", parameters, program).passes().routes(0, via, via, via)
	})
	here.start(t, "-n 2", program, ": -n 2 env OMPI_MCA_btl_xensock_backends=none", program).passes().routes(0, viaLocal, viaTCP, viaTCP)
}

func TestWindowOverALoneParentAndItsChildren(t *testing.T) {
	t.Parallel()
	// vader has no module in the parent, which must not make it choose otherwise.
	here.start(t, "-n 1 --mca btl default", openMPI4.program("patience"), "family").passes()
	here.start(t, "-n 1 --mca osc xensock", openMPI4.program("patience"), "family").passes()
}
