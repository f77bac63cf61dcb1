//go:build mpi && guests

package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/doctor"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

func TestTwoGuests(t *testing.T) {
	t.Parallel()
	// Another program's device comes first on the bus.
	foreign := RegionFile(t, 1<<20)
	data := append(make([]byte, 1<<20-6), "theirs"...)
	Check(t, os.WriteFile(foreign, data, 0o600))
	c := boot(t, vmtest.Config{ExtraDevices: []string{foreign}})

	t.Run("payload stays off the network", func(t *testing.T) {
		if !c.offNetwork(t, "") {
			t.Error("1% or more went over the network")
		}
	})
	t.Run("that check fails on TCP", func(t *testing.T) {
		if c.offNetwork(t, "backends=none") {
			t.Error("the counters missed the payload")
		}
	})
	t.Run("NetPIPE", func(t *testing.T) { c.netpipe(t, viaRegion) })
	t.Run("Open MPI 5", func(t *testing.T) { c.underFive(t, "--host vm1,vm2", viaRegion) })
	t.Run("a window in shared pages", c.sharedWindow)
	t.Run("relocation under Yama", c.relocationUnderYama)
	t.Run("xsbench", func(t *testing.T) { c.xsbench(t, "qemu", viaRegion) })
	t.Run("doctor and status", c.doctorAndStatus)
	t.Run("doctor --peer", func(t *testing.T) { c.doctorOfALink(t, "region") })
	t.Run("sockets", func(t *testing.T) { c.serveSockets(t, grant.Region, "tcp").pass(t, briefSocketTests...) })
	t.Run("talk", func(t *testing.T) { c.talk(t, grant.Region) })
	t.Run("talk in one guest", c.talkInOneGuest)
	t.Run("a firewall", func(t *testing.T) { c.talkThroughFirewall(t, grant.Region) })
	t.Run("cuts", func(t *testing.T) { c.cuts(t, "", viaRegion) })
	t.Run("a peer that was never added", func(t *testing.T) {
		c.start(t, "--host vm1,vm2", traffic, "one 10").passes().routes(0, viaRegion)
	})
	t.Run("a rank in a cgroup with few threads", func(t *testing.T) {
		// The limit is on the cgroup above the rank's. The program itself needs 15 of the 20.
		const cgroups = "/sys/fs/cgroup"
		shell(t, c.Guests[1], "cd "+cgroups+"; echo +pids >cgroup.subtree_control; mkdir -p job/rank; echo 20 >job/pids.max")
		enter := filepath.Join(c.dir, "enter")
		Check(t, os.WriteFile(enter, []byte(`[ "$OMPI_COMM_WORLD_RANK" = 0 ] || echo 0 >`+cgroups+`/job/rank/cgroup.procs; exec "$@"`), 0o644))
		c.start(t, "--host vm1,vm2", unnamed, "sh", enter, openMPI4.program("bystander"), "takes 0 12").passes().bypasses(0, 1, "pids.max")
	})
	t.Run("a rank that cannot read the device", func(t *testing.T) {
		const deprived = "setpriv --bounding-set -dac_override --inh-caps -dac_override"
		const devices = "/sys/bus/pci/devices/*/resource2"
		shell(t, c.Guests[1], "chown 1 "+devices)
		defer shell(t, c.Guests[1], "chown 0 "+devices)
		c.start(t, "-n 1 --host vm1", traffic, "all 100000 : -n 1 --host vm2", deprived, traffic, "all 100000").
			passes().routes(0, viaTCP).warnsOnce("rank 1 on vm2", "permission denied", "chmod")
	})
	t.Run("a guest without the device", func(t *testing.T) {
		shell(t, c.Guests[1], `echo 1 > "$(dirname "$(grep -lx 0x1110 /sys/bus/pci/devices/*/device | tail -n 1)")/remove"`)
		c.start(t, "--host vm1,vm2", traffic, "all 100000").passes().routes(0, viaTCP).warnsOnce("rank 1 on vm2", "no shared-memory device")
		examine(t, c.Guests[1], quickDoctor).Finds("devices", doctor.Broken, "xsctl attach")
		report := examine(t, c.Guests[0], peerDoctor).Finds("path", doctor.Broken, "TCP", "vm2", "no shared-memory device")
		if l := report.Link(); l.SharedBytes != 0 || l.TCPBytes == 0 {
			t.Errorf("%+v", l)
		}
	})
	if !bytes.Equal(Must(os.ReadFile(foreign)), data) {
		t.Error("the other program's data was changed")
	}
}
