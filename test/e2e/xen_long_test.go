//go:build mpi && guests && long

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

func TestTwoXenHosts(t *testing.T) { twoXenHosts(t, Sampled) }

func twoXenHosts(t *testing.T, extent Extent) {
	c := boot(t, vmtest.Config{Hypervisor: vmtest.Xen, Guests: 3, Hosts: 2, Memory: int64(extent.Count(512<<20, 1<<30))})
	vm2, dom0 := c.Guests[1], c.Dom0(0)

	t.Run("equal domain IDs", func(t *testing.T) {
		// To vm1, vm3 has its own domain ID; to vm2, that of a real neighbour. A false
		// host ID changes nothing.
		j := c.start(t, napping(t), "--host vm1,vm2,vm3 host_id=same", traffic, "all 1 100000").passes().
			routes(0, viaXen, viaTCP).routes(1, viaXen, viaTCP).routes(2, viaTCP, viaTCP)
		if r := j.reports()[[2]int{0, 2}]; r.domains != "1,1" || !strings.Contains(r.why, "another host") || strings.Contains(j.output(), "using TCP") {
			j.fatalf("want equal domain IDs, the reason, and no warning")
		}
	})
	t.Run("Go ranks", func(t *testing.T) {
		checkMessages(t, c.launcher, c.dir, "--mca btl default --host vm1,vm3,vm2", viaTCP, viaXen)
	})
	// The rest need only one host.
	c.Dom0(1).Kill()
	c.Guests = c.Guests[:2]

	// Each of these also runs between QEMU guests, where a job starts three times as fast.
	runSample(t, extent, 2, []subtest{
		{"NetPIPE", func(t *testing.T) { c.netpipe(t, viaXen) }},
		{"Open MPI 5", func(t *testing.T) { c.underFive(t, "--host vm1,vm2", viaXen) }},
		{"windows", func(t *testing.T) { c.windows(t, openMPI4, "vm1,vm2", viaXen) }},
		{"a forked child", func(t *testing.T) { c.forkedChild(t, openMPI4) }},
		{"xsbench", func(t *testing.T) { c.xsbench(t, "xen", viaXen) }},
	})
	t.Run("several ranks in each guest", func(t *testing.T) {
		each := extent.Count(2, 8)
		j := c.start(t, napping(t), fmt.Sprintf("--host vm1:%d,vm2:%[1]d", each), traffic, "all 100000").passes()
		for rank := range each {
			for peer := each; peer < 2*each; peer++ {
				if there, back := j.route(rank, peer), j.route(peer, rank); there != viaXen || back != viaXen {
					j.fatalf("between %d and %d: %s, %s", rank, peer, there, back)
				}
			}
		}
	})
	t.Run("grants run out", func(t *testing.T) {
		// Enough for the index and one small ring.
		shell(t, vm2, "echo 4 > "+grantLimit)
		defer shell(t, vm2, "echo 1024 > "+grantLimit)
		j := c.start(t, "--host vm1:2,vm2", traffic, "all 100000").passes().warnsOnce("rank 2 on vm2", "of its 4", "xen_gntalloc")
		// The link on TCP may take over the other's grants as the job ends.
		usedTCP := func(peer int) bool { return j.reports()[[2]int{2, peer}].tcpSent > 0 }
		if (j.route(2, 0) != viaXen || !usedTCP(1)) && (j.route(2, 1) != viaXen || !usedTCP(0)) {
			j.fatalf("want one link on grants and one on TCP")
		}
	})
	t.Run("a host ID outbids tcp", func(t *testing.T) {
		const both = "--host vm1,vm2 --mca btl xensock,tcp,self"
		gives(t, dom0, "xsctl xen host-id --set rack4 --dry-run --json vm1 vm2 | tr -d ' \\n'", `{"host_id":"rack4","domains":[1,2],"dry_run":true}`)
		c.start(t, both, traffic, "all 1").passes().routes(0, viaOther)
		shell(t, dom0, "xsctl xen host-id --set rack4")
		// One rank reads it from xenstore, and the other from the parameter.
		c.start(t, "--mca btl xensock,tcp,self -n 1 --host vm1", traffic, "all 1 : -n 1 --host vm2 env OMPI_MCA_btl_xensock_host_id=rack4", traffic, "all 1").
			passes().routes(0, viaXen)
	})
	if extent == Full {
		t.Run("a link returns to grants", c.returnsToGrants)
		t.Run("doctor --peer", func(t *testing.T) { c.doctorOfALink(t, "xen") })
	}
	t.Run("a missing module", func(t *testing.T) {
		shell(t, vm2, "rmmod xen_gntdev")
		defer shell(t, vm2, "modprobe xen-gntdev")
		c.start(t, "--host vm1,vm2", traffic, "all 1").passes().routes(0, viaTCP).warnsOnce("rank 1 on vm2", "modprobe")
	})
	t.Run("a pause loses nothing", func(t *testing.T) { c.pause(t, 15*time.Second, "", viaXen) })
	t.Run("the relay", c.relayUnderXen)
	t.Run("links come and go", func(t *testing.T) { c.churn(t, extent.Count(150, 1000)) })
	t.Run("sockets fill the grant budget", func(t *testing.T) { c.fillGrantBudget(t, extent.Count(64, 1024)) })
	t.Run("sockets", func(t *testing.T) { c.sockets(t, extent, grant.Xen, "tcp") })
	t.Run("the udev rule spares dom0", c.udevSparesDom0)
}
