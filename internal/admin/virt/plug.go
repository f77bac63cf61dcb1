package virt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
)

// plug gives a running guest an ivshmem device.
func (h *Host) plug(d *domain, shmem *libvirtxml.DomainShmem) error {
	text, err := shmem.Marshal()
	if err != nil {
		return err
	}
	if err := reloadProfile(d); err != nil {
		return err
	}
	if err := h.rpc.DomainAttachDeviceFlags(d.ref, text, uint32(libvirt.DomainDeviceModifyLive)); err != nil {
		return explainAdd(err, d)
	}
	return nil
}

func (h *Host) requestUnplug(d *domain, shmem *libvirtxml.DomainShmem) error {
	text, err := shmem.Marshal()
	if err != nil {
		return err
	}
	return h.rpc.DomainDetachDeviceFlags(d.ref, text, uint32(libvirt.DomainDeviceModifyLive))
}

var errUnplugRefused = errors.New("libvirt refuses to unplug the device")

// unplug takes a device from a running guest. It waits until the device is gone, since libvirt
// reports success as soon as it has asked the guest.
func (h *Host) unplug(ctx context.Context, d *domain, dev device, timeout time.Duration) error {
	tooSlow := fmt.Errorf("the guest has not let go of the device in %v", timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, tooSlow)
	defer cancel()
	refusal := h.requestUnplug(d, dev.shmem) // also if the guest has just obeyed an earlier request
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
			return advice.For(err, "it must be running, with PCI hot-plug; otherwise add --next-boot to xsctl detach or resize", tooSlow)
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
	return step{"plug " + what + " into " + d.ref.Name, func() error { return h.plug(d, shmem) }, undo}
}

// restartCure returns the cure for a guest that was started without something.
func (d *domain) restartCure(missing string) string {
	if d.config == nil {
		return "create it again with " + missing
	}
	return "add --next-boot, then shut it down and start it"
}

// explainAdd adds the cure to libvirt's refusal to add a device, where that could not be
// foreseen.
func explainAdd(err error, d *domain) error {
	switch text := err.Error(); {
	case strings.Contains(text, "No more available PCI slots"):
		return fmt.Errorf("%w (%s)", err, d.restartCure("a spare PCI slot"))
	case strings.Contains(text, "Permission denied"):
		return fmt.Errorf("%w (check the region's --owner, and look for a denial in the host's audit log)", err)
	}
	return err
}
