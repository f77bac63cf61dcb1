//go:build mpi

package e2e

import (
	"errors"
	"os/exec"
	"strings"
	"testing"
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
