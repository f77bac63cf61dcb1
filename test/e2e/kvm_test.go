//go:build mpi && guests && long && full

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/virt"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// requireKVM asks each guest's kernel what it runs on, and the host's for its virtual machines.
func (c cluster) requireKVM(t *testing.T) {
	t.Helper()
	c.inEach(t, `dmesg | grep -q 'Hypervisor detected: KVM'`)
	if got := shell(t, c.KVMHost(0), `ls -l /proc/[0-9]*/fd 2>/dev/null | grep -c 'anon_inode:kvm-vm$'`); got != fmt.Sprintln(len(c.Guests)) {
		t.Fatalf("the host's KVM has %q guests", got)
	}
}

// kvmDevice is one of the two memory devices of TestNestedKVM's guests.
type kvmDevice struct {
	region     string // the real machine's name for it
	file       string // what a process maps
	address    string // a script that prints its physical address
	memoryType string
}

// jobUses runs a checked job with default settings, whose pages must be those of the device.
func (c cluster) jobUses(t *testing.T, d kvmDevice) {
	c.requireKVM(t)
	c.during(t, func(pids [2]int) {
		expectMapping(t, c.Guests[0], pids[0], d.file, d.address, d.memoryType)
		if !inUse(d.region) {
			t.Error("the job is not in the device's region")
		}
	}, "--host vm1,vm2", traffic, "until stop")
}

// socketUses holds a checked conversation, which fails unless every byte goes through a region.
func (c cluster) socketUses(t *testing.T, d kvmDevice) {
	c.requireKVM(t)
	peers := c.serveSockets(t, grant.Region, "tcp")
	peers.pass(t, "EveryByteArrives")
	startDaemon(t, c.Guests[0], "socket-tests -outlive"+peers.flags).says(t, "<nil>")
	if !inUse(d.region) {
		t.Error("the connection is not in the device's region")
	}
}

// The guests are booted with both devices, and see one at a time.
func TestNestedKVM(t *testing.T) {
	t.Parallel()
	extra := filepath.Join(t.TempDir(), "ivshmem")
	Must(grant.CreateRegion(extra, 16<<20, 0o600))
	c := boot(t, vmtest.Config{Accel: vmtest.NestedKVM, MemoryDevice: vmtest.Pmem, ExtraDevices: []string{extra}})
	host, vm1, vm2 := c.KVMHost(0), c.Guests[0], c.Guests[1]

	// xsbench calls its times emulated if it finds this name.
	shell(t, vm1, "grep -q 'QEMU TCG CPU' /proc/cpuinfo")
	t.Run("an AMD host chooses pmem", func(t *testing.T) {
		gives(t, host, "grep -m 1 -o AuthenticAMD /proc/cpuinfo; cat /sys/module/kvm_amd/parameters/npt", "AuthenticAMD", "Y")
		const attach = "xsctl attach --print qemu --dry-run --json --state-dir /run/records"
		var report virt.Report
		Check(t, json.Unmarshal([]byte(shell(t, host, attach)), &report))
		if report.Region.Device != grant.Pmem {
			t.Errorf("%+v", report.Region)
		}
		if out := shell(t, host, attach+" --device ivshmem"); !strings.Contains(out, "map ivshmem uncached") {
			t.Errorf("no warning:\n%s", out)
		}
	})

	// If it were removed and found again, Linux would move it above 4 GiB, where it is cached.
	c.inEach(t, "mount -t tmpfs hidden "+extraDevice)
	pmem := kvmDevice{c.RegionPath(0), "/dev/dax", "cat /sys/bus/dax/devices/*/resource", "write-back"}
	t.Run("a job on pmem", func(t *testing.T) { c.jobUses(t, pmem) })
	t.Run("a socket on pmem", func(t *testing.T) { c.socketUses(t, pmem) })

	c.inEach(t, "umount "+extraDevice+"; echo 1 > "+regionDevice+"/remove; echo 1 > "+interlockDevice+"/remove")
	// The guest asks for uncached memory and KVM passes that on, but the emulator
	// beneath has no memory types. So the memory is fast, and must not be refused.
	ivshmem := kvmDevice{extra, "resource2", barAddress(extraDevice), "uncached-minus"}
	t.Run("ivshmem is timed", func(t *testing.T) {
		if r := reportOf(t, vm1, "xsctl region status"); r.Memory.Mapping != grant.MappedSysfs || r.Memory.Slow {
			t.Errorf("%+v", r)
		}
	})
	t.Run("a job on ivshmem", func(t *testing.T) { c.jobUses(t, ivshmem) })
	t.Run("a socket on ivshmem", func(t *testing.T) { c.socketUses(t, ivshmem) })

	t.Run("a pause and a kill", func(t *testing.T) {
		Check(t, vm2.Pause())
		shell(t, vm1, "! busybox ping -c 1 -W 1 "+vm2.IPv4.String())
		Check(t, vm2.Resume())
		shell(t, vm1, "busybox ping -c 1 "+vm2.IPv4.String())
		vm2.Kill()
		if _, err := vm2.Output(t.Context(), "true"); !errors.Is(err, vmtest.ErrGuestDown) {
			t.Errorf("got %v, want ErrGuestDown", err)
		}
		c.Guests = c.Guests[:1]
		c.requireKVM(t)
	})
}
