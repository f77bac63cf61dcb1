package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/sys/machine"
)

// Resume gives a domain this host's regions for the groups that it had, and ends
// its drain. After a failure it can be run again. For the UUID of a domain that
// has left this host, it clears what the drain left here.
func (h *Host) Resume(ctx context.Context, name string, o Options) (*Move, error) {
	d, release, err := h.lockIdleDomain(name, o)
	if vm, bad := machine.ParseUUID(name); bad == nil && vm != [16]byte{} && errors.Is(err, errNoDomain) {
		move := newMove("", machine.FormatUUID(vm), o)
		move.note("That domain is not on this host. Whatever its drain left in the regions here is cleared.")
		return move, o.Store.releaseEverywhere(vm, o.DryRun)
	} else if err != nil {
		return nil, err
	}
	defer release()
	move := newMove(d.ref.Name, d.uuid(), o)
	return move, h.resume(ctx, d, o, move)
}

func (h *Host) resume(ctx context.Context, d *domain, o Options, move *Move) error {
	d, err := h.awaitUnplugs(ctx, d, o, move)
	if err != nil {
		return err
	}
	unlock, err := o.Store.awaitLock(ctx, o)
	if err != nil {
		return err
	}
	defer unlock()
	for _, n := range d.needs(d.live) {
		if err := o.Store.checkFit(n, func(r Region) bool { return hasDevice(d.live, r.Path) }); err != nil {
			return err
		}
	}
	regions, err := h.provideRegions(d.current(), d.needs(d.live, d.config), o, move)
	if err != nil {
		return err
	}
	formers, err := o.Store.FormerRegions()
	if err != nil {
		return err
	}
	var steps []func() error
	if slices.ContainsFunc(regions, func(r RegionReport) bool { return d.needsRedefining(r.Region) }) {
		steps = append(steps, func() error { return h.relocateDefinition(d, regions) })
	}
	for _, r := range regions {
		outcome := planResume(d, r, formers, move)
		move.Devices = append(move.Devices, outcome)
		unmark := grant.ResumeRegion
		if d.live == nil {
			unmark = releaseGuest
		}
		if d.isOwedInterlock(r.Group) && hasDevice(d.live, r.Path) {
			steps = append(steps, func() error { return h.returnInterlock(d, r.Region) })
		}
		steps = append(steps, func() error { return unmark(r.Path, d.ref.UUID) })
		if outcome.Live == Attached {
			// A second attempt must not wait for the guest to give up the new device.
			steps = append(steps, func() error { return h.updateNeed(d, r.Group, func(n *Need) { n.Unplug = false }) })
			steps = append(steps, func() error { return h.plug(d, r.shmem()) })
		}
	}
	if len(d.drainedRegions()) > 0 {
		steps = append(steps, func() error { return h.setDrainRecord(d, nil) })
	}
	if len(regions) == 0 {
		move.note("%s has no region, and had none when it was drained.", d.ref.Name)
	}
	if o.DryRun {
		return nil
	}
	for _, do := range steps {
		if err := do(); err != nil {
			return fmt.Errorf("cannot resume %s: %w; its links stay on TCP until xsctl resume succeeds", d.ref.Name, err)
		}
	}
	return nil
}

// awaitUnplugs waits until the guest has given up each ivshmem device that a drain has asked
// for, and returns the domain as it is then. The request cannot be taken back, and a device
// that goes while it is in use ends its links.
func (h *Host) awaitUnplugs(ctx context.Context, d *domain, o Options, move *Move) (_ *domain, err error) {
	name := d.ref.Name
	if o.DryRun {
		for _, group := range d.pendingUnplugs() {
			move.note("%s would first have to let go of its device for group %s, and would then get a new one.", name, group)
		}
		return d, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, o.Timeout, fmt.Errorf("gave up after %v", o.Timeout))
	defer cancel()
	for len(d.pendingUnplugs()) > 0 {
		if !syncx.Sleep(ctx, pollInterval) {
			return nil, fmt.Errorf("cannot resume %s: a drain has asked for its device of group %s, which it has not let go of, and still may: %w; its links stay on TCP (ask again with xsctl drain %[1]s, or shut it down and start it; then run this again)",
				name, d.pendingUnplugs()[0], context.Cause(ctx))
		}
		d, err = h.describe(d.ref)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", name, err)
		}
	}
	return d, nil
}

// planResume says what resuming will do to the device for one region.
func planResume(d *domain, r RegionReport, formers []string, move *Move) DeviceReport {
	as := d.unchanged()
	outcome := DeviceReport{r, as.Live, as.Config}
	if d.needsRedefining(r.Region) {
		outcome.Config = Attached
	}
	drained := slices.ContainsFunc(d.drainedRegions(), inGroup(r.Group))
	switch others := devicesOf(d.live, r.Group); {
	case hasDevice(d.live, r.Path):
		outcome.Live = changeIf(drained, Resumed)
		if lacksInterlock(d.live, r.Group) && !d.isOwedInterlock(r.Group) {
			move.note("%s has no interlock, so nothing keeps it from being migrated or saved without a drain. Run xsctl attach --group %s %[1]s.", d.ref.Name, r.Group)
		}
	case len(others) > 0:
		outcome.Live = NextBoot
		if slices.Contains(formers, others[0].path) {
			move.note(restartNote, d.ref.Name)
			break
		}
		move.note("%s has a device for %s, which is not this host's region. It uses TCP until it is shut down and started; delete that file then.", d.ref.Name, others[0].path)
	case drained && r.Device == grant.Ivshmem:
		outcome.Live = d.planReplug(r.Region, &move.Notes)
	}
	return outcome
}

// planReplug says whether a guest can take a region's ivshmem device in place of the one that
// a drain takes from it.
func (d *domain) planReplug(r Region, notes *Notes) Change {
	needs := d.needs(d.live)
	had := needs[slices.IndexFunc(needs, inGroup(r.Group))].Size
	obstacle := d.plugObstacle(r.Size, had)
	if obstacle == "" {
		return Attached
	}
	notes.note("%s %s. It had %s in group %s, and the region has %s, so it uses TCP until it is shut down and started.",
		d.ref.Name, obstacle, bytesize.Format(had), r.Group, bytesize.Format(r.Size))
	return NextBoot
}

// checkFit refuses a memory device whose size is not that of its group's region, if a guest
// runs on that region with the device. A definition can simply be given the region's size.
func (s Store) checkFit(n Need, runsOn func(Region) bool) error {
	r, _, _ := s.load(n.Group) // provideRegions reports a bad record
	if r.Device != n.Device || !isMemory(r.Device) || r.Size == n.Size || !runsOn(r) {
		return nil
	}
	return fmt.Errorf("group %s has a region of %s here, and the guest's %s needs one of %s (make the group alike on both hosts, as with %s here, or run xsctl detach --group %[1]s on the guest)",
		n.Group, bytesize.Format(r.Size), Models[n.Device], bytesize.Format(n.Size), r.ResizeCommand(n.Size))
}

// provideRegions returns this host's region for each need of a domain. It creates those that
// are missing, once it knows that all can be had. The caller must hold the store's lock.
func (h *Host) provideRegions(def *libvirtxml.Domain, needs []Need, o Options, move *Move) (regions []RegionReport, err error) {
	owner, err := h.qemuUser(def)
	if err != nil {
		return nil, err
	}
	if len(needs) == 0 {
		return nil, nil
	}
	steps, err := h.planAccess([]*libvirtxml.Domain{def}, &move.Notes)
	if err != nil {
		return nil, err
	}
	for _, n := range needs {
		if err := n.check(); err != nil {
			return nil, err
		}
		if err := h.supports(def.Devices.Emulator, n.Device, "the guest"); err != nil {
			return nil, err
		}
		o.Group = n.Group
		old, found, err := o.Store.load(n.Group)
		spec := RegionSpec{Device: n.Device, Size: n.Size}
		switch {
		case err != nil:
			return nil, err
		case !found:
		case old.Device != n.Device:
			return nil, fmt.Errorf("group %s has a region of %s for %s here, and the guest needs one of %s for %s (make the group alike on both hosts, or run xsctl detach --group %[1]s on the guest)",
				n.Group, bytesize.Format(old.Size), old.Device, bytesize.Format(n.Size), n.Device)
		case !old.opensTo(owner) && old.Mode&0o060 != 0o060: // which may count on a supplementary group
			return nil, fmt.Errorf("the guest's QEMU runs as %v here, and could not open the region of group %s, of %v with mode %v (change those with xsctl attach --owner and --mode)", owner, n.Group, old.Owner, old.Mode)
		default:
			spec = RegionSpec{}
		}
		g, err := spec.plan(o, owner, def.Type == "kvm", &move.Notes)
		if err != nil {
			return nil, err
		}
		regions = append(regions, g.RegionReport)
		steps = append(steps, g.step(o.Store, func() error { return nil }))
	}
	if o.DryRun {
		return regions, nil
	}
	return regions, apply(context.Background(), steps)
}

// releaseGuest frees the slot of a drained guest that can no longer reach a region, and clears
// the mark that says that it is drained.
func releaseGuest(path string, vm [16]byte) error {
	status, err := grant.InspectRegion(path)
	if err != nil {
		return err
	}
	for _, g := range status.Guests {
		if g.UUID == vm && isDrainedAndIdle(g) {
			if _, err := reclaim(path, g); err != nil && !errors.Is(err, errReclaimed) {
				return err
			}
		}
	}
	return grant.ResumeRegion(path, vm)
}

// isDrainedAndIdle reports whether a guest has nothing in a region to come back to.
func isDrainedAndIdle(g grant.GuestStatus) bool { return g.Drained && g.Processes == 0 && !g.Self }

var errReclaimed = errors.New("another xsctl has just reclaimed it")

// reclaim frees a dead guest's pages. It returns errReclaimed if another xsctl was quicker, as
// when a migration races with a Watcher.
func reclaim(path string, dead grant.GuestStatus) (freed int64, err error) {
	freed, err = grant.ReclaimGuest(path, dead)
	if err == nil {
		return freed, nil
	}
	now, failure := grant.InspectRegion(path)
	if failure == nil && !slices.ContainsFunc(now.Guests, func(g grant.GuestStatus) bool { return g.Domain == dead.Domain && g.BootID == dead.BootID }) {
		return 0, errReclaimed
	}
	return 0, err
}

func (s Store) releaseEverywhere(vm [16]byte, dryRun bool) error {
	regions, err := s.Regions()
	for _, r := range regions {
		if !dryRun && r.exists() {
			err = errors.Join(err, releaseGuest(r.Path, vm))
		}
	}
	return err
}
