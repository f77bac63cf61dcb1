//go:build mpi && guests

package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/admin/doctor"
	"github.com/xensock/xensock/internal/shm/procstatus"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/doctortest"
	"github.com/xensock/xensock/vmtest"
)

// Guests see this machine's files, so they are kept from its records. Emulation
// makes ompi_info slow.
const (
	noRecords   = " --state-dir /run/none"
	quickDoctor = "xsctl doctor --ompi-info="
	peerDoctor  = quickDoctor + " --peer vm2 --rsh xsvm-rsh"
)

func examine(t *testing.T, g *vmtest.Guest, command string) doctortest.Report {
	t.Helper()
	const failed = "\nfailed\n"
	out := shell(t, g, command+noRecords+" --json 2>/dev/null || echo failed")
	return doctortest.Read(t, out, strings.HasSuffix(out, failed))
}

func statusIn(t *testing.T, g *vmtest.Guest) (s statusReport) {
	t.Helper()
	Check(t, json.Unmarshal([]byte(shell(t, g, "xsctl status --json"+noRecords)), &s))
	return s
}

// doctorAndStatus is for guests on ivshmem that also have another program's device.
func (c cluster) doctorAndStatus(t *testing.T) {
	vm1 := c.Guests[0]
	defer os.Remove(c.dir + "/stop")
	c.during(t, func(pids [2]int) {
		for _, status := range []func() string{
			func() string { return string(Must(xsctlHere(t, c.RegionPath(0), "status").Output())) },
			func() string { return shell(t, vm1, "xsctl status --json"+noRecords) },
		} {
			if p := awaitRanks(t, pids, status).Processes; len(p) != 2 || p[0].Guest != "vm1" || p[1].Guest != "vm2" {
				t.Errorf("%+v", p)
			}
		}
	}, "--host vm1,vm2", traffic, "until stop")

	examine(t, vm1, "xsctl doctor").Healthy().Finds("hypervisor", doctor.OK, "QEMU").Finds("component", doctor.OK, "4.1").
		Finds("device", doctor.OK, "another program's data").Finds("memory", doctor.OK, "MB/s").Finds("UUID", doctor.OK, vm1.UUID)
	shell(t, vm1, "xsctl drain")
	defer shell(t, vm1, "xsctl resume")
	examine(t, vm1, quickDoctor).Finds("drain", doctor.Broken, "xsctl resume")
}

// doctorOfALink checks that doctor --peer finds shared memory of that back end.
func (c cluster) doctorOfALink(t *testing.T, backend string) {
	// The link takes the only port, so no timing of plain TCP adds to the network's count.
	const onePort = "OMPI_MCA_btl_xensock_port_min=7000 OMPI_MCA_btl_xensock_port_range=1 "
	before := networkBytes(t, c.Guests...)
	l := examine(t, c.Guests[0], onePort+peerDoctor).Healthy().Finds("path", doctor.OK, "vm2", "shared memory", "the "+backend+" back end").
		Finds("latency", doctor.OK, "one way").Finds("bandwidth", doctor.OK, "B/s").Link()
	if l.TCPBytes != 0 || l.SameKernel || l.Ends[0].Host != "vm1" || l.Ends[1].Host != "vm2" || l.Xensock.Bandwidth == 0 || l.TCP != (doctor.Speed{}) {
		t.Errorf("%+v", l)
	}
	sent := networkBytes(t, c.Guests...) - before
	if sent >= int64(l.SharedBytes)/10 {
		t.Errorf("%d bytes went over the network: %+v", sent, l)
	}
}

func (c cluster) xenDoctor(t *testing.T) {
	vm1, dom0 := c.Guests[0], c.Dom0(0)
	examine(t, vm1, quickDoctor).Healthy().Finds("hypervisor", doctor.OK, "Xen").Finds("domain ID", doctor.OK, "1 (vm1)").
		Finds("grants", doctor.OK, "to itself").Finds("links", doctor.Untested, "policy", "XCP-ng", "--peer").
		Finds("grant budget", doctor.OK, "of 4 MiB").Finds("host ID", doctor.Warning, "xsctl xen host-id")

	shell(t, vm1, "echo 1 > "+grantLimit)
	examine(t, vm1, quickDoctor).Finds("grant budget", doctor.Broken, grantLimit)
	shell(t, vm1, "echo 1024 > "+grantLimit+"; xsctl drain; mv /dev/xen/gntdev /dev/xen/away")
	defer shell(t, vm1, "mv /dev/xen/away /dev/xen/gntdev; xsctl resume")
	examine(t, vm1, quickDoctor).Finds("drain", doctor.Broken, "xsctl resume").Finds("devices", doctor.Broken, "gntdev", "mount devtmpfs")
	examine(t, dom0, quickDoctor).Finds("drain", doctor.Broken, "vm1")
	if x := statusIn(t, dom0).Xen; len(x.Guests) != 2 || x.Guests[0].Name != "vm1" || !x.Guests[0].Drained || x.Guests[1].Drained {
		t.Errorf("%+v", x)
	}
}

// awaitXenConnection waits until status in vm1 shows one to vm2, and the grants that it takes.
func awaitXenConnection(t *testing.T, vm1 *vmtest.Guest) {
	Eventually(t, "status shows the connection", func() bool {
		s := statusIn(t, vm1)
		want := procstatus.Row{Peer: "domain 2", Shared: 1, Backend: viaXen}
		for _, p := range s.Processes {
			for _, l := range p.Links {
				l.SharedSent, l.SharedReceived = 0, 0
				if l == want {
					return s.Xen.Domain == 1 && s.Xen.Name == "vm1" && s.Xen.Free > 0 && s.Xen.Free < s.Xen.Budget
				}
			}
		}
		return false
	})
}
