package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/drain"
)

// Drain moves a guest's links to TCP and unplugs its ivshmem devices, after which
// it can be migrated or saved. If a process does not let go, all is put back.
func (h *Host) Drain(ctx context.Context, name string, o Options) (*Move, error) {
	d, release, err := h.claim(name, o)
	if err != nil {
		return nil, err
	}
	defer release()
	move := d.newMove(o)
	if err := planDrain(d, o, move); err != nil || o.DryRun {
		return move, err
	}
	return move, h.drain(ctx, d, o)
}

func planDrain(d *domain, o Options, move *Move) error {
	name := d.ref.Name
	if d.live == nil {
		return fmt.Errorf("%s is not running (start it; or to move it as it is, use virsh migrate --offline, and xsctl resume on the other host)", name)
	}
	for _, dev := range allDevicesOf(d.live) {
		r, _, err := o.Store.load(groupOf(dev.path))
		switch {
		case err != nil:
			return err
		case r.Path != dev.path:
			return fmt.Errorf("%s has a device for %s, which is not a region in %s (check --state-dir; if it came here without xsctl, run xsctl resume %[1]s, then shut it down and start it)", name, dev.path, o.Store)
		case dev.kind == grant.Ivshmem && d.paused:
			return fmt.Errorf("%s is not running its CPUs, so it cannot let go of a device (run virsh resume %[1]s)", name)
		}
		change := Drained
		if dev.kind == grant.Ivshmem {
			change = Detached
		}
		move.Devices = append(move.Devices, DeviceReport{RegionReport{r, Unchanged}, change, d.unchanged().Config})
	}
	if len(move.Devices) == 0 {
		move.note("%s has no region plugged in.", name)
	}
	if !o.DryRun {
		return nil
	}
	names, err := d.holders()
	if len(names) > 0 {
		move.note("These would have to let go: %s.", strings.Join(names, "; "))
	}
	return err
}

// holders includes those of a guest that gave no UUID, since it may be this one.
func (d *domain) holders() (names []string, err error) {
	for _, dev := range allDevicesOf(d.live) {
		status, err := grant.InspectRegion(dev.path)
		if err != nil {
			return nil, err
		}
		names = append(names, drain.Holders(status, func(g grant.GuestStatus) bool {
			return !g.Self && (g.UUID == d.ref.UUID || g.UUID == [16]byte{})
		})...)
	}
	return names, nil
}

var errStillPlugged = errors.New("it stays drained, so that a late unplugging breaks no link")

func (h *Host) drain(ctx context.Context, d *domain, o Options) error {
	err := h.withdraw(ctx, d, o)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("cannot drain %s: %w", d.ref.Name, err)
	if errors.Is(err, errStillPlugged) {
		return err
	}
	return h.putBack(ctx, d, o, err)
}

func (h *Host) withdraw(ctx context.Context, d *domain, o Options) error {
	devices := allDevicesOf(d.live)
	if len(devices) == 0 {
		return nil
	}
	// The note comes first, so that Resume can finish whatever a killed xsctl began.
	if err := h.setNote(d, d.needs(d.live)); err != nil {
		return err
	}
	for _, dev := range devices {
		if err := grant.DrainRegion(dev.path, d.ref.UUID); err != nil {
			return err
		}
	}
	waiting, cancel := context.WithTimeoutCause(ctx, o.Timeout, fmt.Errorf("gave up after %v", o.Timeout))
	defer cancel()
	if err := drain.Wait(waiting, d.holders); err != nil {
		return err
	}
	for _, dev := range slices.DeleteFunc(devices, func(dev device) bool { return dev.kind == grant.Pmem }) {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		// The request cannot be taken back, so an interrupt waits for the answer.
		if err := h.unplug(context.WithoutCancel(ctx), d, dev, o.Timeout); err != nil {
			return fmt.Errorf("%w; %w (run this again, or else xsctl resume %s)", err, errStillPlugged, d.ref.Name)
		}
		// The guest cannot reach this region now, and may never come back to clear the mark.
		if err := leave(dev.path, d.ref.UUID); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// putBack ends a drain that has led to nothing, and adds the outcome to the cause.
// before is the domain as the command found it.
func (h *Host) putBack(ctx context.Context, before *domain, o Options, cause error) error {
	name := before.ref.Name
	if len(before.drainedOf()) > 0 {
		return fmt.Errorf("%w; %s was drained before, and stays so until xsctl resume %[2]s", cause, name)
	}
	d, err := h.describe(before.ref)
	if err == nil {
		err = h.checkIdle(d)
	}
	if err == nil {
		err = h.resume(context.WithoutCancel(ctx), d, o, d.newMove(o))
	}
	switch {
	case err != nil:
		return fmt.Errorf("%w; and %s was not put back: %w (run xsctl resume %s here, and on the host where it runs)", cause, name, err, before.uuid())
	case d.live == nil:
		return fmt.Errorf("%w; %s is no longer running here (if it runs on another host, run xsctl resume %[2]s there)", cause, name)
	}
	return fmt.Errorf("%w; everything was put back", cause)
}
