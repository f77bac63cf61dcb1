package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
		if devices := devicesOf(d.saved, o.Group); len(devices) > 0 {
			outcome.Config = Detached
			for _, dev := range devices {
				configs = append(configs, step{"take the device out of the definition of " + d.ref.Name,
					func() error { return h.removeFromDefinition(d, dev) },
					func() error { return h.redefine(d) }})
			}
		}
		for _, dev := range devicesOf(d.live, o.Group) {
			if o.NextBoot || dev.kind == grant.Pmem {
				outcome.Live = NextBoot
				refusals = errors.Join(refusals, d.keeps(dev, report))
				continue
			}
			outcome.Live = Detached
			refusals = errors.Join(refusals, d.canUnplug(dev, force))
			guests = append(guests, step{"unplug the device from " + d.ref.Name,
				func() error { return h.unplug(ctx, d, dev, o.Timeout) },
				func() error { return h.add(d, dev.shmem, inGuest) }})
		}
		if needs := d.drainedOf(); !o.NextBoot && slices.ContainsFunc(needs, inGroup(o.Group)) && len(devicesOf(d.live, o.Group)) == 0 {
			outcome.Live = Detached
			configs = append(configs, step{"keep xsctl resume from giving the device back to " + d.ref.Name,
				func() error { return h.setNote(d, slices.DeleteFunc(d.drainedOf(), inGroup(o.Group))) },
				func() error { return h.setNote(d, needs) }})
		}
		for _, dev := range devicesOf(d.image, o.Group) {
			outcome.Live = NextBoot
			refusals = errors.Join(refusals, d.keeps(dev, report))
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
		return report, h.tidy(region, o, report)
	}
	return report, nil
}

func (d *domain) keeps(dev device, report *Report) error {
	why := ""
	if dev.kind == grant.Pmem {
		why = ", because virtio-pmem cannot be unplugged"
	}
	switch {
	case d.saved != nil:
		report.note("%s keeps the device until it is shut down%s. Run this again then, to delete the region if it is unused.", d.ref.Name, why)
		return nil
	case why != "":
		return fmt.Errorf("%s is transient, and keeps the device for life%s (shut it down)", d.ref.Name, why)
	}
	return errTransient(d)
}

func (d *domain) canUnplug(dev device, force bool) error {
	if d.paused {
		return fmt.Errorf("%s is not running its CPUs, so it cannot let go of a device (resume it, or add --next-boot)", d.ref.Name)
	}
	if force || !(Region{Path: dev.path}).exists() {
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

// tidy deletes a region that nobody has any more.
func (h *Host) tidy(r Region, o Options, report *Report) error {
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
		report.note("The region stays, since --print may have given it to other guests. To be rid of it, delete %s and %s.", r.Path, o.Store.file(r.Group))
		return nil
	}
	report.Region.Change = Removed
	if o.DryRun {
		return nil
	}
	return o.Store.remove(r)
}
