//go:build mpi

package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestAnAnswerMustNameAPendingOperation(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "answers")
	compile := openMPI4.compiler("@build/obj/mpi.flags", "-I.", "-o", program, "test/e2e/testdata/answers.c", "@build/obj/mpi.libs")
	outputOf(t, compile)
	if got := outputOf(t, exec.Command(program)); got != "[1st.][2nd.][]\n" {
		t.Error(got)
	}
}
