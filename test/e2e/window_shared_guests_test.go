//go:build mpi && guests

package e2e

import "testing"

// windowThroughDrain has vm1 use a window in vm2's shared pages, and hold its lock while vm2 is drained.
func (c cluster) windowThroughDrain(t *testing.T) *job {
	t.Helper()
	inVM2 := func(script string) { shell(t, c.Guests[1], script) }
	j := startStepped(t, openMPI4, c.dir, 2, 256<<10, func(program string) *job { return c.start(t, napping(t), "--host vm1,vm2", program) })
	j.says(owner, inSharedPages)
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
	return j.end()
}

func (c cluster) sharedWindow(t *testing.T) { c.windowThroughDrain(t) }

// sharedWindowUnderYama is for a user without privilege. Such a rank can pause its threads in vm2, but not in vm1.
func (c cluster) sharedWindowUnderYama(t *testing.T) {
	const scope = " > /proc/sys/kernel/yama/ptrace_scope"
	shell(t, c.Guests[0], "echo 2"+scope)
	shell(t, c.Guests[1], "echo 1"+scope)
	defer c.inEach(t, "echo 0"+scope)
	c.windowThroughDrain(t).prints("rank 0 on vm1: a window of 262144 bytes uses messages: ", "kernel.yama.ptrace_scope is 2")
}
