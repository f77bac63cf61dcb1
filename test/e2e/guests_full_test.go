//go:build mpi && guests && long && full

package e2e

import (
	"testing"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

func TestTwoXenHostsInFull(t *testing.T) { twoXenHosts(t, Full) }

func TestSocketsInFull(t *testing.T) { socketsInQEMUGuests(t, Full) }

func TestXenSocketsWithNoNetworkInFull(t *testing.T) { xenSocketsWithNoNetwork(t, Full) }

func TestWindowsOnTwoHostsInFull(t *testing.T) {
	boot(t, vmtest.Config{Guests: 3, Hosts: 2}).windowsOnTwoHosts(t, Full)
}

// TestProgramsInGuests runs it on two ranks.
func TestHPCCOnFourRanks(t *testing.T) {
	c := boot(t, vmtest.Config{Guests: 3, Hosts: 2})
	c.hpcc(t, 4, "vm1:2,vm2:2").routes(0, viaLocal, viaRegion, viaRegion)
	c.hpcc(t, 4, "vm1:2,vm2,vm3").routes(0, viaLocal, viaRegion, viaTCP)
}

func TestHPCCUnderXen(t *testing.T) {
	boot(t, vmtest.Config{Hypervisor: vmtest.Xen}).hpcc(t, 4, "vm1:2,vm2:2").routes(0, viaLocal, viaXen, viaXen)
}

// TestTwoGuests cuts a link that has rings in a region.
func TestCutsBetweenGuestsOnTCP(t *testing.T) {
	boot(t, vmtest.Config{}).cuts(t, "backends=none", viaTCP)
}

func TestCutsUnderXen(t *testing.T) {
	boot(t, vmtest.Config{Hypervisor: vmtest.Xen}).cuts(t, "", viaXen)
}

// XSVM_XENSTORED runs any other Xen test in the same way. This one leans most on xenstore.
func TestXenSocketsUnderOxenstored(t *testing.T) {
	t.Setenv("XSVM_XENSTORED", "oxenstored")
	c := boot(t, vmtest.Config{Hypervisor: vmtest.Xen, NoNetwork: true})
	gives(t, c.Dom0(0), "cat /proc/$(cat /run/xenstored.pid)/comm", "oxenstored")
	c.sockets(t, Sampled, grant.Xen, "vm")
}
