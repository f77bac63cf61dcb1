package virt

import (
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/internal/base/bytesize"
)

// libvirt reports success once QEMU has a device, whether or not the guest has found an address
// for its memory. So what a running guest can take must be worked out in advance.

// hotPlugWindow is what an i440fx machine surely has to spare. QEMU reserves 2 GiB for devices
// on its first bus, and each is aligned to its size.
const hotPlugWindow = 1 << 30

func hasController(def *libvirtxml.Domain, models ...string) bool {
	return slices.ContainsFunc(def.Devices.Controllers, func(c libvirtxml.DomainController) bool {
		return c.Type == "pci" && slices.Contains(models, c.Model)
	})
}

// busObstacle says why no ivshmem device at all can be plugged into a running guest, or "".
func (d *domain) busObstacle() string {
	if hasController(d.live, "pci-root", "pci-bridge", "pcie-to-pci-bridge") {
		return ""
	}
	return fmt.Sprintf("is a %s machine with no pcie-to-pci-bridge", d.live.OS.Type.Machine)
}

// plugObstacle says why a running guest could not use a region that was plugged in, or "". had
// is the size of a device that the new one replaces, whose place it can take.
func (d *domain) plugObstacle(size, had int64) string {
	if size <= had {
		return d.busObstacle()
	}
	taken := -had
	for _, dev := range sharedMemoryOf(d.live) {
		if !isMemory(dev.kind) {
			taken += dev.size
		}
	}
	switch {
	case !hasController(d.live, "pci-root"): // the firmware has sized each bridge for the devices at boot
		return fmt.Sprintf("is a %s machine, which has no address space for a region that it did not boot with", d.live.OS.Type.Machine)
	case !hasACPI(d.live):
		return "has no ACPI, and so would not notice a new device"
	case max(taken, 0)+size > hotPlugWindow:
		return "has address space for only " + bytesize.Format(hotPlugWindow) + " of regions that it did not boot with"
	}
	return ""
}
