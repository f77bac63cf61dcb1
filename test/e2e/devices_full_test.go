//go:build mpi && guests && long && full

package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/child"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// failsSaying runs a command that must fail, and say all the words.
func failsSaying(t *testing.T, g *vmtest.Guest, command string, words ...string) {
	t.Helper()
	out := shell(t, g, "! "+command)
	for _, word := range words {
		if !strings.Contains(out, word) {
			t.Errorf("%s does not say %q:\n%s", command, word, out)
		}
	}
}

func TestNVDIMM(t *testing.T) {
	c := boot(t, vmtest.Config{MemoryDevice: vmtest.NVDIMM})
	vm1 := c.Guests[0]
	c.applyUdevRules(t)
	const status = "/run/user-files/xsctl region status"

	t.Run("an ordinary user's job is write-back", func(t *testing.T) {
		c.as(xensockGroup).during(t, func(pids [2]int) {
			for i, g := range c.Guests {
				expectMapping(t, g, pids[i], "/dev/dax", "cat /sys/bus/dax/devices/*/resource", "write-back")
			}
			if !inUse(c.RegionPath(0)) {
				t.Error("the host's file does not show the job")
			}
		}, "--host vm1,vm2", traffic, "until stop")
	})
	t.Run("payload stays off the network", func(t *testing.T) {
		if !c.as(xensockGroup).offNetwork(t, "") {
			t.Error("1% or more went over the network")
		}
	})
	t.Run("a Slurm job lacks the group", func(t *testing.T) {
		failsSaying(t, vm1, asUser(physicsGroup)+"SLURM_JOB_ID=7 "+status, "permission denied", fmt.Sprint("Slurm job lacks group ", xensockGroup))
		c.as(physicsGroup).start(t, "--host vm1,vm2 env SLURM_JOB_ID=7", traffic, "all 1").passes("Slurm job lacks group").routes(0, viaTCP)
	})
	t.Run("a site's own group", func(t *testing.T) {
		shell(t, vm1, siteRule(physicsGroup)+startUdev(t, c.dir)+"/run/udevadm trigger --action=add -s dax -s dmi --settle; /run/udevadm control --exit")
		gives(t, vm1, asUser(physicsGroup)+"cat /sys/class/dmi/id/product_uuid", vm1.UUID)
		if r := reportOf(t, vm1, asUser(physicsGroup)+status); r.Memory.Mapping != grant.MappedDAX {
			t.Errorf("%+v", r)
		}
	})
	t.Run("a module is not loaded", func(t *testing.T) {
		shell(t, vm1, "rmmod dax_pmem")
		failsSaying(t, vm1, status, "NVDIMM has given no DAX device", "modprobe -a nfit nd_pmem dax_pmem device_dax")
		shell(t, vm1, "modprobe -a nfit nd_pmem dax_pmem device_dax")
		Eventually(t, "the cure works", func() bool { return Second(vm1.Output(t.Context(), "xsctl", "region", "status")) == nil })
	})
}

// bootQ35 boots one guest that has an empty bridge, as libvirt gives it for conventional
// PCI devices. It also returns the input of QEMU's monitor.
func bootQ35(t *testing.T) (c cluster, monitor io.Writer) {
	dir, scratch := t.TempDir(), t.TempDir()
	planned, r, err := vmtest.Plan(t.Context(), vmtest.Config{Guests: 1, NoNetwork: true, Accel: vmtest.TCG, Dir: dir, BinDir: filepath.Join(build, "bin")}, scratch)
	Check(t, err)
	t.Cleanup(planned.Close)
	agent := Must(net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(scratch, "agent")}))
	defer agent.Close()
	const share = "local,security_model=none,multidevs=remap,mount_tag="
	qemu := exec.CommandContext(t.Context(), "qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-monitor", "stdio",
		"-machine", "q35", "-accel", "tcg,thread=multi", "-cpu", "Nehalem", "-smp", "1,maxcpus=2", "-m", "512M",
		"-kernel", r.Kernel, "-initrd", r.Initramfs, "-append", r.Cmdline,
		"-virtfs", share+r.RootTag+",path=/,readonly=on", "-virtfs", share+r.WorkTag+",path="+r.WorkDir,
		"-chardev", "socket,id=agent,path="+agent.Addr().String(), "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent",
		"-device", "pcie-root-port,id=root,chassis=1", "-device", "pcie-pci-bridge,id=bridge,bus=root")
	qemu.Stderr = os.Stderr
	monitor = Must(qemu.StdinPipe())
	ended := Must(child.Start(qemu))
	t.Cleanup(func() { <-ended })
	Check(t, agent.SetDeadline(time.Now().Add(hang)))
	Check(t, planned.Guests[0].Adopt(t.Context(), Must(agent.Accept())))
	return cluster{Cluster: planned, dir: dir}, monitor
}

func TestHotPlugOnQ35(t *testing.T) {
	c, monitor := bootQ35(t)
	g := c.Guests[0]
	c.applyUdevRules(t)
	shell(t, g, startUdev(t, c.dir))
	plug := func(slot int, size string) (device string) {
		Must(fmt.Fprintf(monitor, "object_add memory-backend-ram,id=m%d,size=%s\ndevice_add ivshmem-plain,memdev=m%[1]d,bus=bridge,addr=%[1]d\n", slot, size))
		device = fmt.Sprintf("/sys/bus/pci/devices/0000:02:%02d.0", slot)
		shell(t, g, "until [ -e "+device+" ]; do sleep 0.1; done; /run/udevadm settle")
		return device
	}

	t.Run("udev runs before the kernel has made the file", func(t *testing.T) {
		device := plug(1, "2M")
		// On one CPU, these priorities often let udev overtake the kernel.
		shell(t, g, "/run/udevadm control --exit; chrt --fifo 50 /run/systemd-udevd --daemon </dev/null >/run/udev.log 2>&1")
		for range 15 {
			shell(t, g, "echo 1 >"+device+"/remove; /run/udevadm settle; chrt --idle 0 sh -c 'echo 1 >/sys/bus/pci/rescan'; /run/udevadm settle")
			gives(t, g, "stat -c '%G %a' "+device+"/resource2", "xensock 660")
		}
		reportOf(t, g, asUser(xensockGroup)+"/run/user-files/xsctl region status")
		shell(t, g, "echo 1 >"+device+"/remove")
	})
	t.Run("a region is too large for the bridge", func(t *testing.T) {
		device := plug(2, "64M")
		failsSaying(t, g, "xsctl region status "+device+"/resource2", "0000:02:02.0 has no address", "restart the guest")
	})
}
