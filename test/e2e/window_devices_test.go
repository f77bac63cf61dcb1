//go:build mpi && guests

package e2e

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// windowIsDrained checks what rests on the kind of mapping. A rank in vm1 uses the memory of one in vm2
// directly, and a drain of vm2 then makes that memory private while its owner stores to it.
func (c cluster) windowIsDrained(t *testing.T, device string) {
	vm2 := c.Guests[1]
	j := startStepped(t, openMPI4, c.dir, 2, 300000, func(program string) *job {
		return c.start(t, napping(t), "--host vm1,vm2", "", program)
	})
	mapsDevice := func() bool {
		return strings.Contains(shell(t, vm2, fmt.Sprintf("cat /proc/%d/maps", j.pids[owner])), device)
	}
	j.says(owner, inSharedPages)
	j.isDirect(0, func(script string) { shell(t, vm2, script) })
	if !mapsDevice() {
		j.fatalf("the owner does not map %s", device)
	}

	j.do("compute", owner)
	shell(t, vm2, "xsctl "+drainVerb)
	defer shell(t, vm2, "xsctl resume")
	j.says(owner, madePrivate)
	// A drained rank maps the region for a moment whenever it looks for the end of the drain.
	Eventually(t, "the owner no longer maps "+device, func() bool { return !mapsDevice() })
	j.do("rest", owner)
	j.do("operate", 0)
	j.end()
}
