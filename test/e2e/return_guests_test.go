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

// startsUnplugged starts jobs with Open MPI's own choice of BTLs while guests lack their devices.
func (m *migration) startsUnplugged() {
	t, vm1 := m.t, m.Guests[0]
	run := func(drained ...string) {
		for _, name := range drained {
			m.home.Run("drain "+name, 0, "detached")
		}
		j := m.startJob(0, "--host vm1,vm2 --mca btl default --mca btl_tcp_if_include eth0", traffic, "unplugged-ends")
		j.ready()
		Eventually(t, "the link names the cure", func() bool {
			return strings.Contains(shell(t, vm1, "xsctl status --json"), "end a drain with xsctl resume")
		})
		for _, name := range drained {
			m.home.Run("resume "+name, 0)
		}
		m.home.jobUses(j, viaRegion)
		shell(t, vm1, "touch unplugged-ends")
		if r := j.passes().reports()[[2]int{1, 0}]; r.path != "shm" || r.tcpSent == 0 || !strings.Contains(r.why, "region back end") {
			j.fatalf("the link has not returned: %+v", r)
		}
		shell(t, vm1, "rm unplugged-ends")
	}
	t.Log("a job starts while one guest is unplugged")
	run("vm2")

	t.Log("a job starts while both are unplugged, which udev has noted in one")
	rules := Must(os.ReadFile(filepath.Join(root, "dist/60-xensock.rules")))
	shell(t, vm1, "mkdir -p /etc/udev/rules.d\ncat >/etc/udev/rules.d/60-xensock.rules <<'END'\n"+string(rules)+"END\n"+startUdev(t, m.dir))
	run("vm1", "vm2")
	shell(t, vm1, "/run/udevadm control --exit")
}
