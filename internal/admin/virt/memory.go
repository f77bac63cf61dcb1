package virt

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// virtio-pmem and NVDIMM are the memory devices: they lie in address space above the guest's
// memory, and are there from boot to shutdown. Both go on QEMU's command line, out of libvirt's
// sight. libvirt 9.0 has <memory model="virtio-pmem"> too, but cannot start such a domain, and if
// the device was plugged in later, kills the guest when the daemon restarts. The file of its
// <memory model="nvdimm"> would be labelled for one guest alone.

func isMemory(kind grant.Device) bool { return kind != grant.Ivshmem }

// libvirt fills the root bus from the bottom, and q35 keeps the last slot.
const firstPmemSlot, lastPmemSlot = 0x1e, 0x10

var backendArg = regexp.MustCompile(`^memory-backend-file,id=(xensock-[^,]+),mem-path=([^,]+),size=(\d+)M,share=on$`)

func argsOf(def *libvirtxml.Domain) (args []string) {
	if def.QEMUCommandline != nil {
		for _, arg := range def.QEMUCommandline.Args {
			args = append(args, arg.Value)
		}
	}
	return args
}

// memoryDevicesIn finds the devices that deviceArgs has put among QEMU's arguments.
func memoryDevicesIn(args []string) (found []device) {
	for _, arg := range args {
		m := backendArg.FindStringSubmatch(arg)
		if m == nil {
			continue
		}
		mib, _ := strconv.ParseInt(m[3], 10, 32) // too many digits give the largest
		dev := device{kind: grant.Pmem, path: m[2], size: mib << 20}
		if slices.Contains(args, Models[grant.NVDIMM]+",memdev="+m[1]) {
			dev.kind = grant.NVDIMM
		}
		found = append(found, dev)
	}
	return found
}

// argsAt returns the arguments that put a virtio-pmem device into a slot of the first PCI bus.
func (r Region) argsAt(slot int) []string {
	args := r.deviceArgs()
	args[len(args)-1] += fmt.Sprintf(",addr=%#x", slot)
	return args
}

// addMemoryDevice adds a region's virtio-pmem or NVDIMM to a draft of def.
func (x draft) addMemoryDevice(def *libvirtxml.Domain, r Region) error {
	if r.Device == grant.NVDIMM {
		x.setArgs(append(argsOf(def), r.QEMUArgs()...))
		return nil
	}
	for slot := firstPmemSlot; slot >= lastPmemSlot; slot-- {
		if !x.usesSlot(slot) {
			x.setArgs(append(argsOf(def), r.argsAt(slot)...))
			return nil
		}
	}
	return fmt.Errorf("slots %#x to %#x of its first PCI bus are all taken (move a device behind a bridge)", lastPmemSlot, firstPmemSlot)
}

func (x draft) usesSlot(slot int) bool {
	namesSlot := func(arg string) bool { return strings.Contains(arg, fmt.Sprintf("addr=%#x", slot)) }
	return slices.ContainsFunc(x.args(), namesSlot) ||
		x.devices().FindElement(fmt.Sprintf("*/address[@bus='0x00'][@slot='%#x']", slot)) != nil
}

// withoutGroup returns QEMU's arguments without those for a group's memory device.
func withoutGroup(args []string, group string) []string {
	id := "=xensock-" + group + ","
	for i := len(args) - 1; i > 0; i-- {
		flag, value := args[i-1], args[i]
		isDevice := (flag == "-object" || flag == "-device") && strings.Contains(value+",", id)
		if !isDevice && !isBlockerOf(value, group) {
			continue
		}
		start := i - 1
		if flag == "-object" && start >= 2 && slices.Equal(args[start-2:start], enableNVDIMM) {
			start -= 2
		}
		args = slices.Delete(args, start, i+1)
		i = start
	}
	return args
}

// relocateArgs returns QEMU's arguments with a memory device pointed at a region.
func relocateArgs(args []string, dev device, r Region) []string {
	for i, arg := range args {
		m := backendArg.FindStringSubmatch(arg)
		switch {
		case m != nil && m[2] == dev.path:
			args[i] = backendOf(m[1], r.Path, r.Size)
		case isBlockerOf(arg, r.Group):
			args[i] = r.blocker()
		}
	}
	return args
}

// canAddMemoryDevice checks that a domain could start with a virtio-pmem or an NVDIMM.
func (d *domain) canAddMemoryDevice(kind grant.Device) error {
	switch {
	case len(d.config.Devices.Memorydevs) > 0:
		return fmt.Errorf("%s has <memory> devices, and libvirt 9.0 cannot run a guest with both those and %s (remove them, or use --device ivshmem)", d.ref.Name, Models[kind])
	case kind == grant.NVDIMM && !hasACPI(d.config):
		return fmt.Errorf("%s has no ACPI, without which it would not see an NVDIMM (with virsh edit, add <acpi/> to its <features>)", d.ref.Name)
	}
	return nil
}

func hasACPI(def *libvirtxml.Domain) bool { return def.Features != nil && def.Features.ACPI != nil }
