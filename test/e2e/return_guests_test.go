//go:build mpi && guests && long

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// returnsToGrants starts a job beside Open MPI's own TCP, while vm2 is both drained and short
// of grants.
func (c cluster) returnsToGrants(t *testing.T) {
	vm2, stop := c.Guests[1], filepath.Join(c.dir, "stop")
	defer os.Remove(stop)
	shows := func(text string) {
		Eventually(t, "vm1 shows "+text, func() bool { return strings.Contains(shell(t, c.Guests[0], "xsctl status --json"), text) })
	}
	shell(t, vm2, "xsctl drain; echo 1 > "+grantLimit)
	defer shell(t, vm2, "xsctl resume; echo 1024 > "+grantLimit)
	j := c.start(t, "--host vm1,vm2 host_id=same --mca btl xensock,tcp,self", traffic, "until stop")
	j.ready()
	shows("this guest is drained")
	shell(t, vm2, "xsctl resume")
	shows("this guest has granted")
	shell(t, vm2, "echo 1024 > "+grantLimit)
	shows(`"backend": "xen"`)
	Check(t, os.WriteFile(stop, nil, 0o644))
	j.passes().warnsOnce("this guest is drained")
	if r := j.reports()[[2]int{0, 1}]; r.path != "shm" || r.shmSent == 0 {
		j.fatalf("the link has not returned: %+v", r)
	}
}
