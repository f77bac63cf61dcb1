package vmtest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/sys/daxinfo"
)

// What the zero fields of a Config stand for.
const (
	DefaultGuests      = 2
	DefaultHosts       = 1
	DefaultCPUs        = 1
	DefaultMemory      = 1 << 30
	DefaultRegionSize  = 64 << 20
	DefaultBootTimeout = 3 * time.Minute
)

const (
	maxGuests     = 254 // one /24 network
	maxCPUs       = 255 // QEMU's pc machine
	minMemory     = 256 << 20
	minDeviceSize = 4 << 10
	maxDeviceSize = 64 << 30 // well inside an emulated CPU's 40 address bits
)

// Config describes a cluster. The zero value is two guests on one host.
type Config struct {
	// Hypervisor is what the guests run on.
	Hypervisor Hypervisor
	// GuestType is the type of every guest. It is for Xen only.
	GuestType GuestType
	// XenArgs are added to Xen's command line, and override what is there.
	XenArgs []string
	// Guests is the number of guests, which are called vm1, vm2 and so on.
	Guests int
	// Hosts is the number of simulated hosts. Guests fill them in blocks:
	// three guests on two hosts are vm1, vm2 | vm3.
	Hosts int
	// CPUs and Memory (in bytes) are for each guest.
	CPUs   int
	Memory int64
	// RegionSize is the size in bytes of each host's region, a power of two.
	// Xen guests have no region.
	RegionSize int64
	// MemoryDevice is how guests get the region. It is for QEMU only.
	MemoryDevice MemoryDevice
	// ExtraDevices are files to attach to every guest as further ivshmem
	// devices, in order, at lower PCI addresses than the region. The size of
	// each must be a power of two. They are for QEMU only.
	ExtraDevices []string
	// NoNetwork gives the guests no network adapter, and so no address but
	// loopback's. xsvm-rsh does not work then.
	NoNetwork bool
	// Portable makes guests that can be saved, restored and migrated, which no
	// guest with a 9p mount can. They do not see the host's files. Each has in its
	// memory a writable copy, made at boot, of: a shell, busybox's commands, the
	// system's Open MPI, BinDir and the component, the files directly in Dir, and
	// those that match the patterns of Carry, all with their libraries. So Dir is
	// not shared, and modprobe does not work.
	Portable bool
	Carry    []string
	// Accel chooses between KVM, emulation, and KVM in an emulated host.
	Accel Accel
	// Dir is shared read-write with all guests, and commands start in it. The
	// default is the current directory.
	Dir string
	// BinDir holds xsvm, which guests run as their agent, and is on their PATH.
	// Each component in BinDir/../lib/openmpi and BinDir/../*/lib/openmpi appears
	// in the guests as part of the Open MPI that it was built for. The default is
	// where xsvm is on PATH.
	BinDir string
	// Env is added to the environment of every command, as NAME=value.
	Env []string
	// BootTimeout is how long a guest may take to boot. Under NestedKVM the
	// default is ten minutes.
	BootTimeout time.Duration
	// Progress, if not nil, receives a line for each step of Boot.
	Progress io.Writer
}

// resolve fills in the defaults, makes paths absolute, and checks the result.
func (c Config) resolve() (Config, error) {
	c.Guests = cmp.Or(c.Guests, DefaultGuests)
	c.Hosts = cmp.Or(c.Hosts, DefaultHosts)
	c.CPUs = cmp.Or(c.CPUs, DefaultCPUs)
	c.Memory = cmp.Or(c.Memory, DefaultMemory)
	c.RegionSize = cmp.Or(c.RegionSize, DefaultRegionSize)
	if c.Accel == NestedKVM {
		c.BootTimeout = cmp.Or(c.BootTimeout, nestedBootTimeout)
	}
	c.BootTimeout = cmp.Or(c.BootTimeout, DefaultBootTimeout)
	err := c.checkShape()
	if err != nil {
		return c, err
	}
	c.ExtraDevices = slices.Clone(c.ExtraDevices)
	for i, path := range c.ExtraDevices {
		if c.ExtraDevices[i], err = resolveDevice(path); err != nil {
			return c, fmt.Errorf("extra device %s: %w", path, err)
		}
	}
	if c.Dir, err = resolveDir(c.Dir); err != nil {
		return c, err
	}
	c.BinDir, err = resolveBinDir(c.BinDir)
	return c, err
}

func (c Config) checkShape() error {
	switch {
	case c.Guests < 1 || c.Guests > maxGuests:
		return fmt.Errorf("cannot boot %d guests: ask for 1 to %d", c.Guests, maxGuests)
	case c.Hosts < 1 || c.Hosts > c.Guests:
		return fmt.Errorf("cannot spread %d guests over %d hosts: ask for at least one host, and at least as many guests as hosts", c.Guests, c.Hosts)
	case c.CPUs < 1 || c.CPUs > maxCPUs:
		return fmt.Errorf("a guest cannot have %d CPUs: ask for 1 to %d", c.CPUs, maxCPUs)
	case c.Memory < minMemory:
		return fmt.Errorf("a guest cannot boot in %s of memory: give it at least %s", bytesize.Format(c.Memory), bytesize.Format(minMemory))
	case len(c.ExtraDevices) > maxExtraDevices:
		return fmt.Errorf("%d extra devices do not fit on the PCI bus: attach at most %d", len(c.ExtraDevices), maxExtraDevices)
	case c.Accel > NestedKVM:
		return fmt.Errorf("unknown accelerator %v: use Auto, KVM, TCG or NestedKVM", c.Accel)
	case c.Accel == NestedKVM && c.Hypervisor == Xen:
		return errors.New("nested-kvm runs guests under KVM, and not under Xen: choose QEMU as the hypervisor, or another accelerator")
	case c.Hypervisor > Xen:
		return fmt.Errorf("unknown hypervisor %v: use QEMU or Xen", c.Hypervisor)
	case c.GuestType > PVH:
		return fmt.Errorf("unknown guest type %v: use PV or PVH", c.GuestType)
	case c.Hypervisor != Xen && (c.GuestType != PV || len(c.XenArgs) > 0):
		return errors.New("only Xen takes a guest type or a command line: choose it as the hypervisor")
	case len(c.Carry) > 0 && !c.Portable:
		return errors.New("only portable guests carry files, since others see all the host's: set Portable, or drop Carry")
	case c.MemoryDevice > NVDIMM:
		return fmt.Errorf("unknown memory device %v: use Ivshmem, Pmem or NVDIMM", c.MemoryDevice)
	case c.MemoryDevice.isDAX() && c.Hypervisor == Xen:
		return errors.New("a Xen host has no region, and so no memory device: choose QEMU as the hypervisor")
	case c.MemoryDevice.isDAX() && c.RegionSize < daxinfo.MinSize:
		return fmt.Errorf("a region on %v cannot have %s: give it at least %s", c.MemoryDevice, bytesize.Format(c.RegionSize), bytesize.Format(daxinfo.MinSize))
	case c.Hypervisor == Xen && len(c.ExtraDevices) > 0:
		return errors.New("ivshmem devices cannot be attached to Xen guests: choose QEMU as the hypervisor")
	}
	if err := checkDeviceSize(c.RegionSize); err != nil {
		return fmt.Errorf("region size: %w", err)
	}
	return nil
}

func checkDeviceSize(size int64) error {
	switch {
	case size < minDeviceSize || size > maxDeviceSize:
		return fmt.Errorf("%s is out of range: use a power of two from %s to %s",
			bytesize.Format(size), bytesize.Format(minDeviceSize), bytesize.Format(maxDeviceSize))
	case size&(size-1) != 0:
		next := int64(1) << bits.Len64(uint64(size))
		return fmt.Errorf("%s is not a power of two, as PCI requires: use %s or %s",
			bytesize.Format(size), bytesize.Format(next/2), bytesize.Format(next))
	}
	return nil
}

func resolveDevice(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if err := checkDeviceSize(info.Size()); err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

func resolveDir(dir string) (string, error) {
	dir, err := realPath(dir)
	if err != nil {
		return "", fmt.Errorf("working directory: %w", err)
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", fmt.Errorf("working directory: %s is not a directory", dir)
	}
	if slices.Contains([]string{"/", "/dev", "/dev/shm", "/etc", "/run"}, dir) ||
		strings.HasPrefix(dir+"/", "/proc/") || strings.HasPrefix(dir+"/", "/sys/") {
		return "", fmt.Errorf("cannot share %s as the working directory, because guests need their own: change to another directory", dir)
	}
	return dir, nil
}

func resolveBinDir(dir string) (string, error) {
	if dir == "" {
		path, err := exec.LookPath("xsvm")
		if err != nil {
			return "", errors.New("guests run xsvm as their agent, and it is not on PATH (build it with make, and set Config.BinDir)")
		}
		if path, err = realPath(path); err != nil {
			return "", err
		}
		dir = filepath.Dir(path)
	}
	if _, err := os.Stat(filepath.Join(dir, "xsvm")); err != nil {
		return "", advice.For(fmt.Errorf("guests run xsvm as their agent: %w", err), "build it with make", os.ErrNotExist)
	}
	return realPath(dir)
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// locate returns a guest's host, and its place among that host's guests, both from 0.
func (c Config) locate(guest int) (host, place int) {
	for place = guest; place >= c.guestsOn(host); host++ {
		place -= c.guestsOn(host)
	}
	return host, place
}

// guestsOn gives the first hosts one more guest when the guests do not divide evenly.
func (c Config) guestsOn(host int) int {
	if host < c.Guests%c.Hosts {
		return c.Guests/c.Hosts + 1
	}
	return c.Guests / c.Hosts
}

func (c Config) progress(format string, args ...any) {
	if c.Progress != nil {
		fmt.Fprintf(c.Progress, "xsvm: "+format+"\n", args...)
	}
}
