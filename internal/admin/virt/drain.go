package virt

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/drain"
)

// Drain moves a guest's links to TCP and unplugs its ivshmem devices and interlocks, after which
// it can be migrated or saved. If a process does not let go, all is put back.
func (h *Host) Drain(ctx context.Context, name string, o Options) (*Move, error) {
	d, release, err := h.lockIdleDomain(name, o)
	if err != nil {
		return nil, err
	}
	defer release()
	move := newMove(d.ref.Name, d.uuid(), o)
	if err := planDrain(d, o, move); err != nil || o.DryRun {
		return move, err
	}
	return move, h.drain(ctx, d, o)
}

// planDrain checks that a domain can be drained, and adds to move what that will do.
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
		case dev.kind == grant.NVDIMM:
			return fmt.Errorf("%s has an NVDIMM, which cannot be unplugged, and which a migration would copy over the destination's region (shut it down to move it; or run xsctl detach --group %s %[1]s, and shut it down and start it)", name, groupOf(dev.path))
		case r.Path != dev.path && hasDevice(d.config, r.Path):
			return fmt.Errorf("%s still runs with a former region of group %s (shut it down and start it)", name, r.Group)
		case r.Path != dev.path:
			return fmt.Errorf("%s has a device for %s, which is not a region in %s (check --state-dir; if it came here without xsctl, run xsctl resume %[1]s, then shut it down and start it)", name, dev.path, o.Store)
		case d.paused && (dev.kind == grant.Ivshmem || hasInterlock(d.live, r.Group)):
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

// holders names the domain's processes that have a region open. It includes those of any guest
// that gave no UUID, since that may be this one.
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

// drain drains a domain, and undoes that if it fails.
func (h *Host) drain(ctx context.Context, d *domain, o Options) error {
	err := h.startDrain(ctx, d, o)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("cannot drain %s: %w", d.ref.Name, err)
	if errors.Is(err, errStillPlugged) {
		return err
	}
	return h.undoDrain(ctx, d, o, err)
}

// startDrain marks the guest as drained in each region, waits for its processes to let go, and
// unplugs its ivshmem devices. The interlocks go last.
func (h *Host) startDrain(ctx context.Context, d *domain, o Options) error {
	devices := allDevicesOf(d.live)
	if len(devices) == 0 {
		return nil
	}
	// The record comes first, so that Resume can finish whatever a killed xsctl began.
	if err := h.setDrainRecord(d, d.needs(d.live)); err != nil {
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
		if err := h.takeDevice(ctx, d, dev, o); err != nil {
			return err
		}
		// The guest cannot reach this region now, and may never come back to clear the mark.
		if err := releaseGuest(dev.path, d.ref.UUID); err != nil {
			return err
		}
	}
	if err := h.takeInterlocks(ctx, d, o); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// takeDevice unplugs a region's ivshmem device. The drain record says so first, because the
// guest may obey long after this command has given up or been killed.
func (h *Host) takeDevice(ctx context.Context, d *domain, dev device, o Options) error {
	group := groupOf(dev.path)
	if err := h.updateNeed(d, group, func(n *Need) { n.Unplug = true }); err != nil {
		return err
	}
	err := h.unplugForDrain(ctx, d, dev, o)
	if errors.Is(err, errUnplugRefused) && !slices.Contains(d.pendingUnplugs(), group) {
		// The guest has never been asked, so it may go on with this device.
		return errors.Join(err, h.updateNeed(d, group, func(n *Need) { n.Unplug = false }))
	}
	return err
}

// pendingUnplugs returns the groups whose ivshmem device the guest has been asked to give up,
// and still has.
func (d *domain) pendingUnplugs() (groups []string) {
	for _, n := range d.drainedRegions() {
		if n.Unplug && len(devicesOf(d.live, n.Group)) > 0 {
			groups = append(groups, n.Group)
		}
	}
	return groups
}

// unplugForDrain waits for the guest's answer even after an interrupt, since the request cannot
// be taken back.
func (h *Host) unplugForDrain(ctx context.Context, d *domain, dev device, o Options) error {
	if err := h.unplug(context.WithoutCancel(ctx), d, dev, o.Timeout); err != nil {
		return fmt.Errorf("%w; %w (run this again, or else xsctl resume %s)", err, errStillPlugged, d.ref.Name)
	}
	return nil
}

// undoDrain resumes a domain after a drain or a migration has failed with cause, and adds to
// cause how that went. before is the domain as the command found it.
func (h *Host) undoDrain(ctx context.Context, before *domain, o Options, cause error) error {
	name := before.ref.Name
	if len(before.drainedRegions()) > 0 {
		return fmt.Errorf("%w; %s was drained before, and stays so until xsctl resume %[2]s", cause, name)
	}
	d, err := h.describeIdle(before.ref)
	if err == nil {
		err = h.resume(context.WithoutCancel(ctx), d, o, newMove(d.ref.Name, d.uuid(), o))
	}
	switch {
	case err != nil:
		return fmt.Errorf("%w; and %s was not put back: %w (run xsctl resume %s here, and on the host where it runs)", cause, name, err, before.uuid())
	case d.live == nil:
		return fmt.Errorf("%w; %s is no longer running here (if it runs on another host, run xsctl resume %[2]s there)", cause, name)
	}
	return fmt.Errorf("%w; everything was put back", cause)
}

// A Need describes a region that a domain needs on whichever host it runs.
type Need struct {
	Group  string       `json:"group" xml:"group,attr"`
	Device grant.Device `json:"device" xml:"device,attr"`
	Size   int64        `json:"size_bytes" xml:"size,attr"`
	// Interlock is set if the guest must be given an interlock before it uses the region again.
	Interlock bool `json:"interlock,omitempty" xml:"interlock,attr,omitempty"`
	// Unplug is set if the guest has been asked to give up the region's ivshmem device, which it
	// must then never use again. A migration's destination has no need to be told.
	Unplug bool `json:"-" xml:"unplug,attr,omitempty"`
}

// A drainRecord lists the regions that a drained guest had. It is kept in the domain's live
// metadata, which travels with a migration or a save, and ends with the guest.
type drainRecord struct {
	XMLName xml.Name `xml:"drained"`
	Needs   []Need   `xml:"region"`
}

const drainNamespace = "https://github.com/xensock/xensock/drained/1"

// drainedRegions returns the contents of the drain record, and nothing for a domain that is
// not drained.
func (d *domain) drainedRegions() []Need {
	var metadata struct {
		Records []drainRecord `xml:"drained"`
	}
	readMetadata(d.live, &metadata) // a size of zero is refused later
	for _, n := range metadata.Records {
		if n.XMLName.Space == drainNamespace {
			return n.Needs
		}
	}
	return nil
}

// setDrainRecord writes the domain's drain record, or removes it if there are no needs.
func (h *Host) setDrainRecord(d *domain, needs []Need) error {
	if len(needs) == 0 {
		return h.setMetadata(d, drainNamespace, nil, libvirt.DomainAffectLive)
	}
	return h.setMetadata(d, drainNamespace, drainRecord{Needs: needs}, libvirt.DomainAffectLive)
}

// updateNeed changes one group's entry in the drain record, as that is now.
func (h *Host) updateNeed(d *domain, group string, change func(*Need)) error {
	now, err := h.describe(d.ref)
	if err != nil {
		return err
	}
	needs := now.drainedRegions()
	for i := range needs {
		if needs[i].Group == group {
			change(&needs[i])
		}
	}
	return h.setDrainRecord(d, needs)
}

// needs returns the regions of the drain record, and those of the devices in defs.
func (d *domain) needs(defs ...*libvirtxml.Domain) []Need {
	needs := d.drainedRegions()
	for _, def := range defs {
		for _, dev := range allDevicesOf(def) {
			if group := groupOf(dev.path); !slices.ContainsFunc(needs, inGroup(group)) {
				needs = append(needs, Need{Group: group, Device: dev.kind, Size: dev.size})
			}
		}
	}
	return needs
}

func inGroup(group string) func(Need) bool {
	return func(n Need) bool { return n.Group == group }
}

// check validates a need, which another host or someone with virsh may have written.
func (n Need) check() error {
	if err := CheckGroup(n.Group); err != nil {
		return err
	}
	if !slices.Contains(Devices, n.Device) {
		return fmt.Errorf("%q is not a kind of device (install the same xsctl on both hosts)", n.Device)
	}
	if n.Size <= 0 {
		return fmt.Errorf("the region of group %s is said to have %d bytes", n.Group, n.Size)
	}
	return checkSize(n.Device, n.Size)
}
