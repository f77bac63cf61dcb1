package virt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	inGuest  = libvirt.DomainDeviceModifyLive
	inConfig = libvirt.DomainDeviceModifyConfig
)

func (h *Host) add(d *domain, shmem *libvirtxml.DomainShmem, where libvirt.DomainDeviceModifyFlags) error {
	text, err := shmem.Marshal()
	if err != nil {
		return err
	}
	if err := h.rpc.DomainAttachDeviceFlags(d.ref, text, uint32(where)); err != nil {
		return explainAdd(err, d, grant.Ivshmem)
	}
	return nil
}

func (h *Host) remove(d *domain, shmem *libvirtxml.DomainShmem, where libvirt.DomainDeviceModifyFlags) error {
	text, err := shmem.Marshal()
	if err != nil {
		return err
	}
	return h.rpc.DomainDetachDeviceFlags(d.ref, text, uint32(where))
}

func (h *Host) addToDefinition(d *domain, r Region) error {
	if r.Device == grant.Pmem {
		return h.addPmem(d, r)
	}
	return h.add(d, r.shmem(), inConfig)
}

func (h *Host) removeFromDefinition(d *domain, dev device) error {
	if dev.kind == grant.Pmem {
		return h.removePmem(d, groupOf(dev.path))
	}
	return h.remove(d, dev.shmem, inConfig)
}

// redefine restores a domain's definition. Unlike removing a device, that also takes back the
// controllers that libvirt added for it.
func (h *Host) redefine(d *domain) error {
	_, err := h.rpc.DomainDefineXML(d.configXML)
	return err
}

var errUnplugRefused = errors.New("libvirt refuses to unplug the device")

// unplug takes a device from a running guest. It waits until the device is gone, since libvirt
// reports success as soon as it has asked the guest.
func (h *Host) unplug(ctx context.Context, d *domain, dev device, timeout time.Duration) error {
	tooSlow := fmt.Errorf("the guest has not let go of the device in %v", timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, tooSlow)
	defer cancel()
	refusal := h.remove(d, dev.shmem, inGuest) // also if the guest has just obeyed an earlier request
	for {
		now, err := h.describe(d.ref)
		if libvirt.IsNotFound(err) || err == nil && !dev.isIn(now.live) {
			return nil
		} else if err != nil {
			return cmp.Or(refusal, err)
		} else if refusal != nil {
			return fmt.Errorf("%w: %w", errUnplugRefused, refusal)
		}
		if !syncx.Sleep(ctx, pollInterval) {
			err := fmt.Errorf("%w, though it still may", context.Cause(ctx))
			return advice.For(err, "it must be running, with PCI hot-plug; otherwise use xsctl detach --next-boot", tooSlow)
		}
	}
}

// plugStep returns the step that gives a running guest an ivshmem device that it lacks.
func (h *Host) plugStep(ctx context.Context, d *domain, what string, shmem *libvirtxml.DomainShmem, timeout time.Duration) step {
	undo := func() error {
		now, err := h.describe(d.ref) // libvirt has given the device an alias
		if err != nil {
			return err
		}
		for _, dev := range sharedMemoryOf(now.live) {
			if dev.shmem != nil && dev.shmem.Name == shmem.Name {
				return h.unplug(context.WithoutCancel(ctx), d, dev, timeout)
			}
		}
		return nil
	}
	return step{"plug " + what + " into " + d.ref.Name, func() error { return h.add(d, shmem, inGuest) }, undo}
}

// canHotPlug refuses a guest that has no PCI bus for ivshmem, before anything is changed.
// libvirt would only say that there is no slot. It adds the bridge to a persistent definition
// by itself.
func (d *domain) canHotPlug() error {
	for _, c := range d.live.Devices.Controllers {
		if c.Type == "pci" && slices.Contains([]string{"pci-root", "pci-bridge", "pcie-to-pci-bridge"}, c.Model) {
			return nil
		}
	}
	return fmt.Errorf("%s is a %s machine with no pcie-to-pci-bridge, so ivshmem cannot be plugged in while it runs (%s)",
		d.ref.Name, d.live.OS.Type.Machine, d.restartCure(`<controller type="pci" model="pcie-to-pci-bridge"/>`))
}

// restartCure returns the cure for a guest that was started without something.
func (d *domain) restartCure(missing string) string {
	if d.config == nil {
		return "create it again with " + missing
	}
	return "add --next-boot, then shut it down and start it"
}

func lacksDevice(err error) bool { return strings.Contains(err.Error(), "supported by this QEMU") }

// explainAdd adds the cure to libvirt's refusal to add a device, where that could not be
// foreseen.
func explainAdd(err error, d *domain, kind grant.Device) error {
	switch text := err.Error(); {
	case lacksDevice(err):
		return fmt.Errorf("its QEMU, %s, has no %s device: %w (install a build that has it, or try the other --device)",
			d.current().Devices.Emulator, Models[kind], err)
	case strings.Contains(text, "No more available PCI slots"):
		return fmt.Errorf("%w (%s)", err, d.restartCure("a spare PCI slot"))
	case strings.Contains(text, "Permission denied"):
		return fmt.Errorf("%w (check the region's --owner, and that AppArmor or SELinux lets QEMU open %s/xensock-*)", err, shmDir)
	}
	return err
}
