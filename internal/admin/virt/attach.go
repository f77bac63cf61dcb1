package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xensock/xensock/grant"
)

// Attach gives one or more domains their group's region, or changes nothing.
func (h *Host) Attach(ctx context.Context, names []string, o Options, w RegionSpec) (*Report, error) {
	unlock, err := o.Store.lock(o.DryRun)
	if err != nil {
		return nil, err
	}
	defer unlock()
	domains, err := h.lookUp(names)
	if err != nil {
		return nil, err
	}
	owner, err := h.qemuUser(domains[0].current())
	if err != nil {
		return nil, err
	}
	report := newReport(o.DryRun)
	kvm := slices.ContainsFunc(domains, func(d *domain) bool { return d.current().Type == "kvm" })
	w.secureBoot = slices.ContainsFunc(domains, func(d *domain) bool { return enforcesSecureBoot(d.current()) })
	region, err := w.plan(o, owner, kvm, &report.Notes)
	if err != nil {
		return nil, err
	}
	report.Region = &region.RegionReport

	// The steps that are hardest to undo come last. A paused guest cannot let go of a device.
	var configs, running, paused []step
	var refusals error
	for _, d := range domains {
		outcome, err := h.planAttach(d, region.Region, o, w, report)
		refusals = errors.Join(refusals, err)
		report.Domains = append(report.Domains, outcome)
		if outcome.Config == Attached {
			configs = append(configs, h.definitionSteps(d, region.Region)...)
		}
		if outcome.Live == Attached {
			guests := &running
			if d.paused {
				guests = &paused
			}
			what, shmem := "the device", region.shmem()
			if region.Device == grant.Pmem { // which is never hot-plugged itself
				what, shmem = "the interlock", region.interlock()
			}
			*guests = append(*guests, h.plugStep(ctx, d, what, shmem, o.Timeout))
		}
	}
	if refusals != nil || o.DryRun {
		return report, refusals
	}
	create := region.step(o.Store, func() error {
		users, err := h.users(region.Region)
		if len(users) > 0 {
			return fmt.Errorf("%s still has it (run xsctl detach later)", users[0].ref.Name)
		}
		return err
	})
	return report, apply(ctx, slices.Concat([]step{create}, configs, running, paused))
}

// definitionSteps returns the steps that add what a domain's definition lacks of a region.
func (h *Host) definitionSteps(d *domain, r Region) (steps []step) {
	undo := func() error { return h.redefine(d) }
	if r.Device == grant.Pmem && !hasInterlock(d.config, r.Group) {
		steps = append(steps, step{"add the interlock to the definition of " + d.ref.Name,
			func() error { return h.add(d, r.interlock(), inConfig) }, undo})
	}
	if !hasDevice(d.config, r.Path) {
		steps = append(steps, step{"add the device to the definition of " + d.ref.Name,
			func() error { return h.addToDefinition(d, r) }, undo})
	}
	return steps
}

// planAttach says what attaching will do to one domain, or why it cannot be done.
func (h *Host) planAttach(d *domain, r Region, o Options, w RegionSpec, report *Report) (DomainReport, error) {
	outcome := d.unchanged()
	name := d.ref.Name
	if len(d.drainedRegions()) > 0 {
		return outcome, fmt.Errorf("%s is drained (run xsctl resume %[1]s first)", name)
	}
	for _, dev := range slices.Concat(devicesOf(d.live, r.Group), devicesOf(d.config, r.Group)) {
		if dev.path != r.Path {
			return outcome, fmt.Errorf("%s has a device for %s, which is not this host's region (run xsctl detach --group %s %[1]s first)", name, dev.path, r.Group)
		}
	}
	// An owner that the user has named is not checked, as that may rely on a supplementary group.
	if user, err := h.qemuUser(d.current()); err != nil {
		return outcome, err
	} else if w.Owner == nil && !r.opensTo(user) {
		return outcome, fmt.Errorf("the QEMU of %s runs as %v, and could not open a region of %v with mode %v (give --owner and --mode that suit all the group's domains)", name, user, r.Owner, r.Mode)
	}
	if d.config != nil && !hasDevice(d.config, r.Path) {
		outcome.Config = Attached
		if r.Device == grant.Pmem {
			if err := h.canAddPmem(d, r); err != nil {
				return outcome, err
			}
		}
	}
	if lacksInterlock(d.config, r.Group) {
		outcome.Config = Attached
	}
	if lacksInterlock(d.saveImage, r.Group) {
		report.note("%s will wake from its managed save without an interlock. Run this again then.", name)
	}
	switch {
	case lacksInterlock(d.live, r.Group):
		var err error
		outcome.Live, err = d.planInterlock(o, report)
		return outcome, err
	case d.live == nil || hasDevice(d.live, r.Path):
	case r.Device == grant.Pmem && d.config == nil:
		return outcome, fmt.Errorf("%s is transient, and virtio-pmem is added only at boot (create it with what xsctl attach --print libvirt gives)", name)
	case o.NextBoot && d.config == nil:
		return outcome, errTransient(d)
	case o.NextBoot || r.Device == grant.Pmem:
		outcome.Live = NextBoot
		report.note("%s gets the device when it is next shut down and started; a reboot from inside is not enough.", name)
	default:
		outcome.Live = Attached
		return outcome, d.canHotPlug()
	}
	return outcome, nil
}

// planInterlock says how a guest that is running with virtio-pmem gets the interlock.
func (d *domain) planInterlock(o Options, report *Report) (Change, error) {
	obstacle := d.canHotPlug()
	switch {
	case o.NextBoot && d.config == nil:
		return Unchanged, errTransient(d)
	case o.NextBoot, obstacle != nil && d.config != nil:
		report.note("%s gets its interlock when it is next shut down and started. Until then, nothing keeps it from being migrated or saved without a drain.", d.ref.Name)
		return NextBoot, nil
	}
	return Attached, obstacle
}

func errTransient(d *domain) error {
	return fmt.Errorf("%s is transient, so it has no next boot (leave out --next-boot, or use virsh define)", d.ref.Name)
}

// Detach takes a group's device from domains, or changes nothing. The region
// goes with its last domain. Unless forced, a guest that uses it is refused.
func (h *Host) Detach(ctx context.Context, names []string, o Options, force bool) (*Report, error) {
	unlock, err := o.Store.lock(o.DryRun)
	if err != nil {
		return nil, err
	}
	defer unlock()
	domains, err := h.lookUp(names)
	if err != nil {
		return nil, err
	}
	region, found, err := o.Store.load(o.Group)
	if err != nil {
		return nil, err
	}
	report := newReport(o.DryRun)
	var configs, guests []step
	var refusals error
	for _, d := range domains {
		outcome := d.unchanged()
		for _, dev := range slices.Concat(devicesOf(d.config, o.Group), interlocksOf(d.config, o.Group)) {
			outcome.Config = Detached
			configs = append(configs, step{"take the device out of the definition of " + d.ref.Name,
				func() error { return h.removeFromDefinition(d, dev) },
				func() error { return h.redefine(d) }})
		}
		plugged := devicesOf(d.live, o.Group)
		if len(plugged) == 0 { // otherwise an interlock stays for as long as its region
			plugged = interlocksOf(d.live, o.Group)
		}
		for _, dev := range plugged {
			if o.NextBoot || dev.kind == grant.Pmem {
				outcome.Live = NextBoot
				refusals = errors.Join(refusals, d.keepUntilShutdown(dev, report))
				continue
			}
			outcome.Live = Detached
			refusals = errors.Join(refusals, d.canUnplug(dev, force))
			guests = append(guests, step{"unplug the device from " + d.ref.Name,
				func() error { return h.unplug(ctx, d, dev, o.Timeout) },
				func() error { return h.add(d, dev.shmem, inGuest) }})
		}
		if needs := d.drainedRegions(); !o.NextBoot && slices.ContainsFunc(needs, inGroup(o.Group)) && len(devicesOf(d.live, o.Group)) == 0 {
			outcome.Live = Detached
			configs = append(configs, step{"keep xsctl resume from giving the device back to " + d.ref.Name,
				func() error { return h.setDrainRecord(d, slices.DeleteFunc(d.drainedRegions(), inGroup(o.Group))) },
				func() error { return h.setDrainRecord(d, needs) }})
		}
		for _, dev := range devicesOf(d.saveImage, o.Group) {
			outcome.Live = NextBoot
			refusals = errors.Join(refusals, d.keepUntilShutdown(dev, report))
		}
		report.Domains = append(report.Domains, outcome)
	}
	if refusals != nil {
		return nil, refusals
	}
	if !o.DryRun {
		if err := apply(ctx, slices.Concat(configs, guests)); err != nil {
			return nil, err
		}
	}
	if found {
		return report, h.removeIfUnused(region, o, report)
	}
	return report, nil
}

// keepUntilShutdown reports that a device stays in the running guest. That is an error for a
// transient domain.
func (d *domain) keepUntilShutdown(dev device, report *Report) error {
	why := ""
	if dev.kind == grant.Pmem {
		why = ", because virtio-pmem cannot be unplugged"
	}
	switch {
	case d.config != nil:
		report.note("%s keeps the device until it is shut down%s. Run this again then, to delete the region if it is unused.", d.ref.Name, why)
		return nil
	case why != "":
		return fmt.Errorf("%s is transient, and keeps the device for life%s (shut it down)", d.ref.Name, why)
	}
	return errTransient(d)
}

// canUnplug refuses a guest that is paused or, unless forced, one that may be using the
// region.
func (d *domain) canUnplug(dev device, force bool) error {
	if d.paused {
		return fmt.Errorf("%s is not running its CPUs, so it cannot let go of a device (resume it, or add --next-boot)", d.ref.Name)
	}
	if force || guardedBy(dev.path) != "" || !(Region{Path: dev.path}).exists() {
		return nil
	}
	status, err := grant.InspectRegion(dev.path)
	if err != nil {
		return fmt.Errorf("cannot tell whether %s uses the region: %w (add --force to unplug it anyway)", d.ref.Name, err)
	}
	const cure = "end them; if they were killed, run xsctl region status in that guest; or add --force, which breaks their links"
	for _, g := range status.Guests {
		switch {
		case g.Processes == 0 || g.Self:
		case g.UUID == d.ref.UUID:
			return fmt.Errorf("%s has processes on the region, %d in all (%s)", d.ref.Name, g.Processes, cure)
		case g.UUID == [16]byte{}:
			return fmt.Errorf("a guest that calls itself %q has processes on the region, and gave no UUID, so it may be %s (%s)", g.Name, d.ref.Name, cure)
		}
	}
	return nil
}

// removeIfUnused deletes a region if no domain has it any more.
func (h *Host) removeIfUnused(r Region, o Options, report *Report) error {
	report.Region = &RegionReport{r, Unchanged}
	users, err := h.users(r)
	if err != nil {
		return err
	}
	for _, d := range users {
		// In a dry run, the domains that would be detached still have it.
		if !o.DryRun || !slices.ContainsFunc(report.Domains, func(c DomainReport) bool { return c.UUID == d.uuid() && c.Live != NextBoot }) {
			return nil
		}
	}
	if r.Kept {
		report.note("The region stays, since --print may have given it to other guests. To be rid of it, delete %s and %s.", strings.Join(r.files(), ", "), o.Store.file(r.Group))
		return nil
	}
	report.Region.Change = Removed
	if o.DryRun {
		return nil
	}
	return o.Store.remove(r)
}
