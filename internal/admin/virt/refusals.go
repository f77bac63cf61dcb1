package virt

import (
	"fmt"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// canHotPlug refuses before anything is changed. libvirt would only say that
// there is no slot. To a saved definition it adds the bridge by itself.
func (d *domain) canHotPlug() error {
	def := d.live
	isBridge := func(c libvirtxml.DomainController) bool {
		return c.Type == "pci" && slices.Contains([]string{"pci-root", "pci-bridge", "pcie-to-pci-bridge"}, c.Model)
	}
	if !slices.ContainsFunc(def.Devices.Controllers, isBridge) {
		return fmt.Errorf("%s is a %s machine with no pcie-to-pci-bridge, so ivshmem cannot be plugged in while it runs (%s)",
			d.ref.Name, def.OS.Type.Machine, d.later(`<controller type="pci" model="pcie-to-pci-bridge"/>`))
	}
	return nil
}

// later is the cure for a guest that was started without something.
func (d *domain) later(missing string) string {
	if d.saved == nil {
		return "create it again with " + missing
	}
	return "add --next-boot, then shut it down and start it"
}

func lacksDevice(err error) bool { return strings.Contains(err.Error(), "supported by this QEMU") }

// explain adds the cure to those of libvirt's refusals that cannot be foreseen.
func explain(err error, d *domain, kind grant.Device) error {
	switch text := err.Error(); {
	case lacksDevice(err):
		return fmt.Errorf("its QEMU, %s, has no %s device: %w (install a build that has it, or try the other --device)",
			d.definitions()[0].Devices.Emulator, models[kind], err)
	case strings.Contains(text, "No more available PCI slots"):
		return fmt.Errorf("%w (%s)", err, d.later("a spare PCI slot"))
	case strings.Contains(text, "Permission denied"):
		return fmt.Errorf("%w (check the region's --owner, and that AppArmor or SELinux lets QEMU open %s/xensock-*)", err, shmDir)
	}
	return err
}
