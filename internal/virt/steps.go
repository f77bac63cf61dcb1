package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

const pollEvery = 200 * time.Millisecond

// A step is one change, and the way back.
type step struct {
	what     string // as in "cannot ..."
	do, undo func() error
}

// apply takes all the steps, or undoes those that it took. A step is not cut
// short when ctx ends, since nobody could then say whether it had happened.
func apply(ctx context.Context, steps []step) error {
	for i, s := range steps {
		err := context.Cause(ctx)
		if err == nil {
			err = s.do()
		}
		if err == nil {
			continue
		}
		var stuck []error
		for _, taken := range slices.Backward(steps[:i]) {
			if err := taken.undo(); err != nil {
				stuck = append(stuck, fmt.Errorf("not undone: %s: %w", taken.what, err))
			}
		}
		if i > 0 && stuck == nil {
			return fmt.Errorf("cannot %s: %w; the steps before it were undone", s.what, err)
		}
		return errors.Join(fmt.Errorf("cannot %s: %w", s.what, err), errors.Join(stuck...))
	}
	return nil
}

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
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the guest has not let go of the device in %v", timeout))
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
		select {
		case <-time.After(pollEvery):
		case <-ctx.Done():
			return fmt.Errorf("%w, though it still may (it must be running, with PCI hot-plug; otherwise use xsctl detach --next-boot)", context.Cause(ctx))
		}
	}
}

// users returns the domains that have the region, running, saved or in their definition.
func (h *Host) users(r Region) ([]*domain, error) {
	refs, err := h.list()
	if err != nil {
		return nil, err
	}
	var users []*domain
	for _, ref := range refs {
		d, err := h.describe(ref)
		if libvirt.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		if has(d.live, r.Path) || has(d.image, r.Path) || has(d.saved, r.Path) {
			users = append(users, d)
		}
	}
	return users, nil
}
