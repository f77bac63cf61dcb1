//go:build mpi && guests && long

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/doctor"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// The groups that applyUdevRules makes.
const xensockGroup, physicsGroup = 4001, 4002

const (
	regionDevice    = "/sys/bus/pci/devices/0000:00:10.0"
	interlockDevice = "/sys/bus/pci/devices/0000:00:1f.0"
	extraDevice     = "/sys/bus/pci/devices/0000:00:08.0"
)

// udevadm returns this machine's, or else unpacks Debian's.
func udevadm(t *testing.T, dir string) string {
	if path, err := exec.LookPath("udevadm"); err == nil {
		return path
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", "apt-get download udev; dpkg -x udev_*.deb udev")
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: install udev\n%s", err, out)
	}
	return slices.Concat(Must(filepath.Glob(dir+"/udev/bin/udevadm")), Must(filepath.Glob(dir+"/udev/usr/bin/udevadm")))[0]
}

// applyUdevRules runs udev on the shipped rules, and on one that gives the first
// extra device to another group. Users get a copy of xsctl, since
// the checkout may be closed to them.
func (c cluster) applyUdevRules(t *testing.T) {
	script := fmt.Sprintf(`
		printf 'xensock:x:%d:\nphysics:x:%d:\n' >> /etc/group
		mkdir -p /etc/udev/rules.d /run/user-files
		cp %q /etc/udev/rules.d
		echo 'KERNELS=="0000:00:08.0", ENV{XENSOCK_GROUP}="physics"' > /etc/udev/rules.d/59-regions.rules
		cp %q /run/udevadm
		ln -s udevadm /run/systemd-udevd
		/run/systemd-udevd --daemon </dev/null >/run/udev.log 2>&1
		/run/udevadm trigger --action=add --subsystem-match=dax --subsystem-match=pci --settle
		/run/udevadm control --exit
		cp "$(command -v xsctl)" /run/user-files
		chmod a+rx .. .`,
		xensockGroup, physicsGroup, filepath.Join(root, "dist/60-xensock.rules"), udevadm(t, c.dir))
	for _, g := range c.Guests {
		shell(t, g, script)
	}
}

// siteRule is a script that gives all of xensock's devices to a group, as docs/hosts/regions.md does.
func siteRule(group int) string {
	return fmt.Sprintf(`echo 'SUBSYSTEM=="dax|pci|dmi|misc", ENV{XENSOCK_GROUP}="%d"' >/etc/udev/rules.d/59-xensock.rules`+"\n", group)
}

// asUser starts a command line for an ordinary user who is in one group.
func asUser(group int) string {
	return fmt.Sprintf("setpriv --reuid %d --regid 4000 --groups %[1]d env HOME=/tmp ", group)
}

// as returns the cluster with its jobs run by such a user.
func (c cluster) as(group int) cluster {
	c.launcher = func(ctx context.Context, output io.Writer, args []string) error {
		mpirun := strings.Fields(asUser(group) + "mpirun")
		return c.Guests[0].Run(ctx, vmtest.Cmd{Args: append(mpirun, args...), Stdout: output, Stderr: output})
	}
	return c
}

// expectMapping checks that a process maps a file, and asks the guest's kernel for
// the memory type at the address that a script prints. Emulation hides it otherwise.
func expectMapping(t *testing.T, g *vmtest.Guest, pid int, file, addressScript, want string) {
	t.Helper()
	if maps := shell(t, g, fmt.Sprintf("cat /proc/%d/maps", pid)); !strings.Contains(maps, file) {
		t.Errorf("process %d of %s does not map %s", pid, g.Name, file)
	}
	var address uint64
	Must(fmt.Sscan(shell(t, g, addressScript), &address))
	list := shell(t, g, "mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug; cat /sys/kernel/debug/x86/pat_memtype_list")
	var types []string
	for line := range strings.Lines(list) {
		var from, to uint64
		var kind string
		if n, _ := fmt.Sscanf(line, "PAT: [mem 0x%x-0x%x] %s", &from, &to, &kind); n == 3 && from <= address && address < to {
			types = append(types, kind)
		}
	}
	if !slices.Equal(slices.Compact(types), []string{want}) {
		t.Errorf("%#x in %s is %q, want %s:\n%s", address, g.Name, types, want, list)
	}
}

func barAddress(device string) string { return "sed -n 3p " + device + "/resource" }

type regionReport struct {
	Path   string
	Usable int64 `json:"usable_bytes"`
	Free   int64 `json:"free_bytes"`
	Memory struct {
		Mapping grant.Mapping
		Slow    bool
	}
}

func reportOf(t *testing.T, g *vmtest.Guest, command string) (r regionReport) {
	t.Helper()
	out := shell(t, g, command+" --json")
	t.Log(strings.Join(strings.Fields(out), " "))
	Check(t, json.Unmarshal([]byte(out), &r))
	return r
}

// inUse reports whether a region holds more than its processes' cards.
func inUse(region string) bool {
	s := Must(grant.InspectRegion(region))
	return s.Space.Total-s.Space.Free > int64(len(s.Processes))*grant.PageSize
}

// deathsShow checks what rests on the kind of mapping: locks, fork marks, and the
// mailbox with its robust futex.
func (c cluster) deathsShow(t *testing.T) {
	vm1, vm2 := c.Guests[0], c.Guests[1]
	t.Run("a killed rank with a child", func(t *testing.T) {
		j := c.start(t, "--host vm1,vm2", openMPI4.program("death"), "orphan /")
		pid := j.ready()[1]
		if r := reportOf(t, vm2, "xsctl region status"); r.Free == r.Usable || strings.Contains(j.output(), "xensock:") {
			j.fatalf("the living ranks have no pages")
		}
		shell(t, vm2, fmt.Sprint("kill -9 ", pid))
		j.fails(time.Minute, "link to rank 1 on vm2", "the peer is gone")
		reportOf(t, vm2, "xsctl region status")
		if r := reportOf(t, vm1, "xsctl region status"); r.Free != r.Usable {
			t.Errorf("%+v", r)
		}
	})
	t.Run("the vm network", func(t *testing.T) { c.serveSockets(t, grant.Region, "vm").pass(t, "AKilledPeerIsAnError") })
}

func TestPmemAndSeveralRegions(t *testing.T) {
	t.Parallel()
	extra := filepath.Join(t.TempDir(), "physics")
	Must(grant.CreateRegion(extra, 8<<20, 0o600))
	c := boot(t, vmtest.Config{MemoryDevice: vmtest.Pmem, ExtraDevices: []string{extra}})
	vm1 := c.Guests[0]
	c.applyUdevRules(t)
	const until = "until stop"

	t.Run("an ordinary user's job is write-back", func(t *testing.T) {
		if r := reportOf(t, vm1, asUser(xensockGroup)+"/run/user-files/xsctl region status"); r.Memory.Mapping != grant.MappedDAX || r.Memory.Slow {
			t.Errorf("%+v", r)
		}
		examine(t, vm1, asUser(xensockGroup)+"/run/user-files/"+quickDoctor).Healthy().
			Finds("memory", doctor.OK, "DAX, asked for as write-back").Finds("device", doctor.OK, "not for this user").Finds("UUID", doctor.Warning, "product_uuid")
		c.as(xensockGroup).during(t, func(pids [2]int) {
			for i, g := range c.Guests {
				expectMapping(t, g, pids[i], "/dev/dax", "cat /sys/bus/dax/devices/*/resource", "write-back")
			}
			if !inUse(c.RegionPath(0)) || len(Must(grant.InspectRegion(extra)).Guests) > 0 {
				t.Error("the job is in the other group's region")
			}
		}, "--host vm1,vm2", traffic, until)
	})
	t.Run("a user in neither group", func(t *testing.T) {
		if out := shell(t, vm1, "! "+asUser(4003)+"/run/user-files/xsctl region status"); !strings.Contains(out, "permission denied") {
			t.Error(out)
		}
		examine(t, vm1, asUser(4003)+"/run/user-files/"+quickDoctor).Finds("permissions", doctor.Broken, "user 4003", "60-xensock.rules")
	})
	// The extra device is below 4 GiB, so it is of no use under KVM on AMD.
	if r := reportOf(t, vm1, "xsctl region status "+extraDevice+"/resource2"); r.Memory.Slow && c.Accel() == vmtest.TCG {
		t.Errorf("emulation passes for slow memory: %+v", r)
	} else if !r.Memory.Slow {
		onlyExtra := func(pids [2]int) {
			expectMapping(t, vm1, pids[0], "resource2", barAddress(extraDevice), "uncached-minus")
			if !inUse(extra) || inUse(c.RegionPath(0)) {
				t.Error("the job is in the wrong region")
			}
		}
		t.Run("another group has its own region", func(t *testing.T) {
			c.as(physicsGroup).during(t, onlyExtra, "--host vm1,vm2", traffic, until)
		})
		t.Run("peers find the region that they have in common", func(t *testing.T) {
			c.during(t, onlyExtra, "--mca btl xensock,tcp,self -n 1 --host vm1", traffic, until,
				": -n 1 --host vm2 env OMPI_MCA_btl_xensock_region="+extraDevice+"/resource2", traffic, until)
		})
	}
	t.Run("peers with two regions in common", func(t *testing.T) {
		c.start(t, "--host vm1,vm2", traffic, "all 1 1000000").passes().routes(0, viaRegion)
	})
	for _, g := range c.Guests {
		shell(t, g, "echo 1 > "+extraDevice+"/remove")
	}
	t.Run("a window is drained", func(t *testing.T) { c.as(xensockGroup).windowIsDrained(t, "/dev/dax") })
	c.deathsShow(t)
}

func TestIvshmemAbove4GiB(t *testing.T) {
	t.Parallel()
	c := boot(t, vmtest.Config{MemoryDevice: vmtest.Ivshmem, RegionSize: 2 << 30})
	vm1 := c.Guests[0]
	// A guest would read all of a blank region, and so have the host allocate it.
	Check(t, Must(grant.OpenRegion(c.RegionPath(0))).Close())
	c.deathsShow(t)

	t.Run("a window is drained", func(t *testing.T) { c.windowIsDrained(t, "/dev/mem") })
	t.Run("root's job is write-back", func(t *testing.T) {
		c.during(t, func(pids [2]int) {
			for i, g := range c.Guests {
				expectMapping(t, g, pids[i], "/dev/mem", barAddress(regionDevice), "write-back")
			}
			c.applyUdevRules(t)
			if out := shell(t, vm1, "! "+asUser(xensockGroup)+"/run/user-files/xsctl region status"); !strings.Contains(out, "root has it mapped write-back") {
				t.Error(out)
			}
		}, "--host vm1,vm2", traffic, "until stop")
	})
	t.Run("root leaves a user's job alone", func(t *testing.T) {
		c.as(xensockGroup).during(t, func(pids [2]int) {
			expectMapping(t, vm1, pids[0], "resource2", barAddress(regionDevice), "uncached-minus")
			for _, g := range c.Guests {
				if r := reportOf(t, g, "xsctl region status"); r.Free == r.Usable {
					t.Errorf("root took the user's ranks for dead: %+v", r)
				}
			}
		}, "--host vm1,vm2 require_shm=1", traffic, "until stop")
	})
}
