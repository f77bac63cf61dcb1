//go:build mpi && guests

package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// sharedWindow has rank 0 in vm1 use a window in vm2's shared pages, and hold its lock while vm2 is drained.
// Rank 2 shares vm1, where Open MPI's own BTL would have the kernel copy from a window in the PCI device.
func (c cluster) sharedWindow(t *testing.T) {
	const options = "--mca btl_tcp_if_include eth0 --bind-to none --map-by node --host vm1:2,vm2"
	inVM2 := func(script string) { shell(t, c.Guests[1], script) }
	j := startStepped(t, openMPI4, c.dir, 3, 256<<10, func(program string) *job { return c.start(t, napping(t), unnamed, options, program) })
	j.says(owner, inSharedPages)
	j.says(2, readByOtherBTL)
	j.do("send", 2)
	j.isDirect(0, inVM2)
	j.do("hold", 0)
	j.do("compute", owner)
	inVM2("xsctl " + drainVerb)
	defer inVM2("xsctl resume")
	j.says(0, leftOwner+"its guest is drained")
	j.says(owner, madePrivate)
	j.do("rest", owner)
	j.do("release", 0)
	j.do("operate", 0)
	j.end().lacks("Read -1")
}

// relocationUnderYama runs libxensock's own test program in a guest, whose kernel has Yama whatever this machine's has.
func (c cluster) relocationUnderYama(t *testing.T) {
	const scope = " > /proc/sys/kernel/yama/ptrace_scope; "
	program := filepath.Join(c.dir, "relocate")
	outputOf(t, exec.Command("cc", "-pthread", "-I", root, "-o", program, "../libxensock/testdata/relocate.c", build+"/lib/libxensock.a", "-ldl"))
	defer shell(t, c.Guests[0], "echo 0"+scope)
	gives(t, c.Guests[0], "echo 1"+scope+program+" blocked_calls 1 unprivileged", "passed")
	out := shell(t, c.Guests[0], "echo 2"+scope+program+" refusal 1 unprivileged")
	if !strings.Contains(out, "kernel.yama.ptrace_scope is 2") {
		t.Errorf("the refusal does not name its cause: %s", out)
	}
}
