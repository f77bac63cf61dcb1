//go:build mpi && guests

package e2e

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/admin/doctor"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/doctortest"
)

// oneThreadQEMU stands in for QEMU. It gives vm2 and vm3 the two kinds of command line with
// which one thread runs all CPUs, and which xsvm itself avoids.
const oneThreadQEMU = `#!/bin/bash
case "$*" in
*"-name vm2 "*) set -- "${@/1,maxcpus=2,sockets=1,cores=2,threads=1/1}" ;;
*"-name vm3 "*) set -- "${@/thread=multi/thread=single}" ;;
esac
exec %s "$@"
`

func TestGuestsWithSplitAtomicsStayOffTheRegion(t *testing.T) {
	t.Parallel()
	const qemu = "qemu-system-x86_64"
	const script = `
		for vm in vm2 vm3; do xsvm-rsh $vm "xsctl doctor --json --ompi-info=" > $vm || true; done
		xsvm-rsh vm2 "xsctl region status && xsctl drain && xsctl resume"
		mpirun --host vm1,vm2 --mca btl xensock,self --mca btl_xensock_report 1 "$0" all 0 1 5000
		xsctl region status --json > after`
	dir := t.TempDir()
	Check(t, os.WriteFile(filepath.Join(dir, qemu), fmt.Appendf(nil, oneThreadQEMU, Must(exec.LookPath(qemu))), 0o755))
	j := startJob(t, func(ctx context.Context, output io.Writer) error {
		cmd := exec.CommandContext(ctx, filepath.Join(build, "bin/xsvm"), "run", "--accel=tcg", "--guests=3", "--memory=512M", "--", "sh", "-ec", script, traffic)
		cmd.Dir = dir
		cmd.Env = append(append(os.Environ(), guestEnv...), "PATH="+dir+":"+os.Getenv("PATH"))
		cmd.Stdout, cmd.Stderr = output, output
		return cmd.Run()
	})
	cures := []string{"-smp 1,maxcpus=2", "thread=multi"}
	j.passes().routes(0, viaTCP).warnsOnce(cures...)
	read := func(name string) string { return string(Must(os.ReadFile(filepath.Join(dir, name)))) }
	for _, vm := range []string{"vm2", "vm3"} {
		doctortest.Read(t, read(vm), true).Finds("CPUs", doctor.Broken, cures...)
	}
	if status := read("after"); !strings.Contains(status, `"vm1"`) || strings.Contains(status, `"vm2"`) {
		t.Errorf("only vm1 should have joined the region:\n%s", status)
	}
}
