//go:build mpi && guests && long

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/virt"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/virttest"
	"github.com/xensock/xensock/vmtest"
)

func TestGuestsOfLibvirt(t *testing.T) {
	t.Parallel()
	daemon := virttest.Start(t)
	cfg := vmtest.Config{Dir: t.TempDir(), BinDir: filepath.Join(root, "build", "bin"), Env: guestEnv}
	xsctl := daemon.Xsctl(t, filepath.Join(cfg.BinDir, "xsctl"))
	booted, domains := daemon.Boot(cfg)
	c := cluster{Cluster: booted, dir: cfg.Dir}.with(openMPI4)
	guestsSee := func(devices int) {
		for _, g := range c.Guests {
			Eventually(t, "the guest notices", func() bool {
				return strings.Count(shell(t, g, "cat /sys/bus/pci/devices/*/device"), "0x1110") == devices
			})
		}
	}
	// Only ivshmem can be plugged in, whatever this host's CPU is.
	attach := func() *virt.RegionReport {
		defer guestsSee(1)
		return xsctl.Report("attach vm1 vm2 --device ivshmem").Region
	}

	// A domain with no operating system makes each command fail after it has changed a running guest.
	bare := Must(daemon.DomainDefineXML(`<domain type="qemu"><name>bare</name><memory unit="M">32</memory><vcpu current="1">2</vcpu>
		<os><type arch="x86_64" machine="pc">hvm</type></os><features><acpi/></features></domain>`))
	daemon.FillBus(Must(daemon.DomainCreateWithFlags(bare, uint32(libvirt.DomainStartPaused))))
	xsctl.Run("attach bare vm1 vm2 --device ivshmem", 1, "cannot plug the device into bare", "were undone")
	guestsSee(0)
	Check(t, daemon.DomainDestroy(bare))
	region := attach()
	xsctl.Run("attach bare", 0)
	Check(t, daemon.DomainCreate(bare))
	xsctl.Run("detach vm1 bare --timeout 10s", 1, "cannot unplug the device from bare", "were undone")
	guestsSee(1)
	Check(t, daemon.DomainDestroy(bare), daemon.DomainUndefine(bare))

	if !c.offNetwork(t, "") {
		t.Error("1% or more went over the network")
	}
	region = resizeUnderAJob(t, c, libvirtHost{daemon, xsctl, region.Path})
	xsctl.Run("detach vm1 vm2", 0, "removed")
	guestsSee(0)
	if _, err := os.Stat(region.Path); err == nil {
		t.Error("the region is still there")
	}

	region = attach()
	await := xsctl.Watch("")
	await("connected")
	c.limitMpirunsWait(t)
	j := c.start(t, "--host vm1,vm2 peer_timeout=3", traffic, "until never")
	j.ready()
	xsctl.Run("doctor --ompi-info=", 0, "2 of its 2 domains have a region")
	xsctl.Run("status", 0, "running", "vm1", "vm2")
	xsctl.Run("detach vm2", 1, "vm2 has processes on the region")

	// To its peer a paused guest is dead, but its pages must stay its own.
	Check(t, daemon.DomainSuspend(domains[1]))
	j.fails(hang, "link to rank 1 on vm2")
	shell(t, c.Guests[0], "xsctl region status")
	if s := Must(grant.InspectRegion(region.Path)); s.Space.Free == s.Space.Total || len(s.Guests) != 2 {
		t.Fatalf("a paused guest lost its pages: %+v", s)
	}
	Check(t, daemon.DomainDestroy(domains[1]))
	e := await("reclaimed")
	if s := Must(grant.InspectRegion(region.Path)); e.Domain != "vm2" || e.Freed == 0 || s.Space.Free != s.Space.Total || len(s.Guests) != 1 {
		t.Errorf("after %+v: %+v", e, s)
	}
}

// resizeUnderAJob replaces the region while two ranks check each other's messages and windows.
func resizeUnderAJob(t *testing.T, c cluster, h libvirtHost) *virt.RegionReport {
	j := c.start(t, "--host vm1,vm2", openMPI4.program("window/data"), "until resized")
	j.ready()
	h.jobUses(j, viaRegion)
	larger := h.Report("resize --size 128M").Region
	if _, err := os.Stat(h.region); err == nil {
		t.Error("the old region is still there")
	}
	h.region = larger.Path
	h.jobUses(j, viaRegion)
	if out := shell(t, c.Guests[1], "xsctl region status"); !strings.Contains(out, "128 MiB") {
		t.Error(out)
	}
	shell(t, c.Guests[0], "touch resized")
	j.passes()
	return larger
}
