package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xensock/xensock/grant"
)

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
		if len(devicesOf(d.config, o.Group)) > 0 || hasInterlock(d.config, o.Group) {
			outcome.Config = Detached
			configs = append(configs, step{"take the device out of the definition of " + d.ref.Name,
				func() error { return h.removeFromDefinition(d, o.Group, &report.Notes) },
				func() error { return h.redefine(d) }})
		}
		plugged := devicesOf(d.live, o.Group)
		if len(plugged) == 0 { // otherwise an interlock stays for as long as its region
			plugged = interlocksOf(d.live, o.Group)
		}
		for _, dev := range plugged {
			if o.NextBoot || isMemory(dev.kind) {
				outcome.Live = NextBoot
				refusals = errors.Join(refusals, d.keepUntilShutdown(dev, report))
				continue
			}
			outcome.Live = Detached
			refusals = errors.Join(refusals, d.canUnplug(dev, force))
			guests = append(guests, step{"unplug the device from " + d.ref.Name,
				func() error { return h.unplug(ctx, d, dev, o.Timeout) },
				func() error { return h.plug(d, dev.shmem) }})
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
		if outcome == d.unchanged() {
			d.noteGroups(o.Group, &report.Notes)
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
	noteUnrecorded(domains, o.Group, &report.Notes)
	return report, nil
}

// noteGroups names the groups that a domain is in, since the user may have meant one of those.
func (d *domain) noteGroups(named string, notes *Notes) {
	for _, n := range d.needs(d.current()) {
		notes.note("%s is not in group %s, but in group %s, which you can name with --group.", d.ref.Name, named, n.Group)
	}
}

// noteUnrecorded names the files of a group that has lost its record. Without that, xsctl cannot
// tell whether they are its own to delete.
func noteUnrecorded(domains []*domain, group string, notes *Notes) {
	var files []string
	for _, d := range domains {
		for _, dev := range devicesOf(d.current(), group) {
			r := Region{Path: dev.path, Device: dev.kind}
			if r.exists() && !slices.Contains(files, r.Path) {
				files = append(files, r.files()...)
			}
		}
	}
	if len(files) > 0 {
		notes.note("Group %s has no record, so its region stays. Once no guest has it, delete %s.", group, strings.Join(files, " and "))
	}
}

// keepUntilShutdown reports that a device stays in the running guest. That is an error for a
// transient domain.
func (d *domain) keepUntilShutdown(dev device, report *Report) error {
	why := ""
	if isMemory(dev.kind) {
		why = ", because " + Models[dev.kind] + " cannot be unplugged"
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
