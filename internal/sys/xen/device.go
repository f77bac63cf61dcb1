// Package xen speaks to the devices that Linux offers in a Xen domain: grants,
// event channels and xenstore. It knows nothing of what they are used for.
package xen

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/forkmark"
	"github.com/xensock/xensock/internal/sys/kmod"
	"github.com/xensock/xensock/internal/sys/slurm"
)

// PageSize is the size of a granted page.
const PageSize = 4096

// Domain is a domain ID.
type Domain uint16

// MaxDomain is the highest ID of a real domain. Those above it have special
// meanings, such as "the caller".
const MaxDomain Domain = 0x7fef

// Ref names one granted page among those of its domain.
type Ref uint32

// Port names one end of an event channel among those of its domain.
type Port uint32

type device struct {
	path   string
	module string // empty if the driver is always built in
}

var (
	gntalloc = device{AllocatorDevice, "xen-gntalloc"}
	gntdev   = device{"/dev/xen/gntdev", "xen-gntdev"}
	evtchn   = device{"/dev/xen/evtchn", "xen-evtchn"}
	xenbus   = device{"/dev/xen/xenbus", ""}
)

// udevRule is the line of dist/60-xensock.rules that opens the devices.
const udevRule = `SUBSYSTEM=="misc", KERNEL=="xen/gntalloc|xen/gntdev|xen/evtchn|xen/xenbus", GROUP="xensock", MODE="0660"`

// Present reports whether this machine is a Xen domain.
func Present() bool {
	if kind, err := os.ReadFile("/sys/hypervisor/type"); err == nil {
		return strings.TrimSpace(string(kind)) == "xen"
	}
	// A container may have the devices and no sysfs.
	return unix.Access(xenbus.path, unix.F_OK) == nil
}

func (d device) open(flags int) (int, error) {
	fd, err := unix.Open(d.path, unix.O_RDWR|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return -1, d.explain(err, d.registered(), kmod.Running())
	}
	forkmark.Set(fd)
	return fd, nil
}

// registered reports whether the kernel has the device's driver, as far as sysfs shows.
func (d device) registered() bool {
	return unix.Access("/sys/class/misc/xen!"+filepath.Base(d.path), unix.F_OK) == nil
}

// explain adds the cure to an error from open, if one fits. Each cure covers all
// the devices, so that nobody has to meet them one at a time.
func (d device) explain(err error, registered bool, modules kmod.Tree) error {
	noNode := errors.Is(err, unix.ENOENT)
	noDriver := errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENXIO)
	var cure string
	switch {
	case (noNode || noDriver) && d.module != "" && !registered:
		cure = moduleCure(modules)
	case noNode:
		cure = "mount devtmpfs on /dev, or give the container the devices in /dev/xen"
	case errors.Is(err, unix.EACCES):
		cure = cmp.Or(slurm.GroupCure(d.path), "join the group xensock, and put this in /etc/udev/rules.d/60-xensock.rules: "+udevRule)
	case errors.Is(err, unix.EPERM):
		// It comes from a cgroup's list of devices, which no group overrides.
		cure = "allow this container or service to use the devices in /dev/xen"
	default:
		return fmt.Errorf("cannot open %s: %w", d.path, err)
	}
	return fmt.Errorf("cannot open %s: %w (%s)", d.path, err, cure)
}

func moduleCure(modules kmod.Tree) string {
	needed := []string{gntalloc.module, gntdev.module, evtchn.module}
	missing := modules.Missing(needed...)
	if len(missing) == 0 {
		return "load its module as root: modprobe -a " + strings.Join(needed, " ")
	}
	return fmt.Sprintf("this kernel lacks %s: on Ubuntu, install linux-modules-extra-%s; on RHEL, boot another kernel", strings.Join(missing, ", "), modules.Release())
}
