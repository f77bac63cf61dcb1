package virt

import (
	"context"
	"fmt"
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
		return explain(err, d, grant.Ivshmem)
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

// redefine also takes back the controllers that libvirt added for a device.
func (h *Host) redefine(d *domain) error {
	_, err := h.rpc.DomainDefineXML(d.savedXML)
	return err
}

// unplug waits for the guest, since libvirt reports success once it has asked.
func (h *Host) unplug(ctx context.Context, d *domain, dev device, timeout time.Duration) error {
	tooSlow := fmt.Errorf("the guest has not let go of the device in %v", timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, tooSlow)
	defer cancel()
	if err := h.remove(d, dev.shmem, inGuest); err != nil {
		return err
	}
	for {
		now, err := h.describe(d.ref)
		if libvirt.IsNotFound(err) || err == nil && !has(now.live, dev.path) {
			return nil
		} else if err != nil {
			return err
		}
		if !syncx.Sleep(ctx, pollEvery) {
			err := fmt.Errorf("%w, though it still may", context.Cause(ctx))
			return advice.For(err, "it must be running, with PCI hot-plug; otherwise use xsctl detach --next-boot", tooSlow)
		}
	}
}
