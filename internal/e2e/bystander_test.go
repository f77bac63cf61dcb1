//go:build mpi

package e2e

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// These test that a program does not suffer from the Go runtime in it.

func TestProgramsSignalHandler(t *testing.T) {
	// Both make many calls into Go.
	here.start(t, "-n 2 backends=none", traffic, "signals").passes().routes(0, viaTCP)
	here.start(t, "-n 2 ring_size=4k", traffic, "signals").passes().routes(0, viaLocal)
}

func TestProgramsCrashIsItsOwn(t *testing.T) {
	t.Parallel()
	j := here.start(t, "-n 2", traffic, "crash").fails(hang, "Segmentation fault", "] "+traffic+"(")
	if strings.Contains(j.output(), "mca_btl_xensock.so") {
		j.fatalf("the backtrace blames xensock")
	}
	j = here.start(t, "-n 2", traffic, "crash 7").fails(hang)
	if exit, ok := errors.AsType[*exec.ExitError](j.err); !ok || exit.ExitCode() != 7 {
		j.fatalf("MPI_Abort's status was lost: %v", j.err)
	}
}

func TestUnusedComponentPrintsNothing(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		// Without its shared-memory BTL, Open MPI gives the ranks to tcp unless xensock outbids it.
		outbid := "--mca btl ^" + m.sharedMemoryBTL + ",openib,ofi,uct --mca btl_xensock_backends "
		for name, options := range map[string]string{
			"as installed":      "",
			"no back end":       outbid + "xen",
			"a faulty back end": outbid + "region --mca btl_xensock_region " + RegionFile(t, 0),
			"no address":        "--mca btl_xensock_if_include nosuch0",
		} {
			var output strings.Builder
			ctx, cancel := context.WithTimeout(t.Context(), hang)
			err := m.launcher(ctx, &output, strings.Fields("-n 2 "+options+" "+m.program("traffic")+" all 1"))
			if cancel(); err != nil || output.String() != "passed\n" {
				t.Errorf("%s: %v\n%s", name, err, &output)
			}
		}
	})
}

func TestTightAddressSpace(t *testing.T) {
	t.Parallel()
	const limit = "prlimit -v1000000000"
	if j := here.start(t, "-n 2 --mca btl default", limit, traffic, "one 1").passes(); strings.Contains(j.output(), "xensock") {
		j.fatalf("a job that did not ask for xensock hears of it")
	}
	here.start(t, "-n 2", limit, traffic, "one 1").fails(hang, "ulimit -v")
}
