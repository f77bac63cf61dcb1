//go:build mpi && guests

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

const grantLimit = "/sys/module/xen_gntalloc/parameters/limit"

func TestXenGuests(t *testing.T) {
	c := boot(t, vmtest.Config{Hypervisor: vmtest.Xen})
	vm2, dom0 := c.Guests[1], c.Dom0(0)

	t.Run("payload stays off the network", func(t *testing.T) {
		if !c.offNetwork(t, "") {
			t.Error("1% or more went over the network")
		}
	})
	t.Run("sockets", func(t *testing.T) {
		c.serveSockets(t, grant.Xen, "tcp").pass(t, Sample(t, Sampled, 3, briefSocketTests)...)
	})
	t.Run("talk", func(t *testing.T) { c.talk(t, grant.Xen) })
	t.Run("a window is drained", func(t *testing.T) { c.windowIsDrained(t, "/dev/xen/gntalloc") })
	t.Run("a killed rank", c.killedRank)
	t.Run("a destroyed guest", func(t *testing.T) {
		c.limitMpirunsWait(t)
		socket := c.dialVM2(t, grant.Xen)
		j := c.start(t, "--host vm1,vm2 peer_timeout=0", traffic, "until never")
		j.ready()
		socket.keepBusy()
		vm2.Kill()
		j.printsWithin(10*time.Second, "link to rank 1 on vm2: the peer is gone: the peer's guest, domain 2, was destroyed")
		j.fails(hang)
		if r := socket.next(); !r.Reset || !strings.Contains(r.Error, "was destroyed") {
			t.Errorf("the socket ended with %q", r.Error)
		}
		if strings.Count(shell(t, dom0, "xl list"), "\n") != 3 {
			t.Errorf("want only dom0 and vm1:\n%s", shell(t, dom0, "xl list"))
		}
	})
}
