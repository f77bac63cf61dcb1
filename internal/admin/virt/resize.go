package virt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
)

// A region's size is fixed in its file and in each guest's device, so resizing it replaces it
// with a new one. The new one has another name, so that no guest can have both under one path.

// Resize gives a group a region of another size, or with 0 of the size that its CPUs call for
// if that is larger. Running guests are drained, and come back on the new region. If one of them
// cannot, they all keep the old region until they are started anew, and so keep their links.
// The caller must call Sweep afterwards, whatever the outcome.
func (h *Host) Resize(ctx context.Context, size int64, o Options) (*Report, error) {
	unlock, err := await(ctx, o, o.Store.lockResizing)
	if err != nil {
		return nil, err
	}
	defer unlock()
	old, err := o.Store.loadResizable(o.Group)
	if err != nil {
		return nil, err
	}
	domains, release, err := h.lockMembers(old, o)
	if err != nil {
		return nil, err
	}
	defer release()
	r := old
	r.Size = cmp.Or(size, max(old.Size, sizeForDomains(domains)))
	if err := checkSize(r.Device, r.Size); err != nil {
		return nil, err
	}
	report := newReport(o.DryRun)
	if r.Size == old.Size {
		report.Region = &RegionReport{old, Unchanged}
		return report, h.finishResize(ctx, domains, old, o, report)
	}
	r.Path = newPath(r.Group)
	report.Region = &RegionReport{r, Resized}
	moving, err := planResize(domains, old, r, o, report)
	if err != nil || o.DryRun {
		return report, err
	}
	return report, h.replace(ctx, old, r, moving, o)
}

// finishResize changes the definitions that a killed resize has left on a former region.
func (h *Host) finishResize(ctx context.Context, domains []*domain, r Region, o Options, report *Report) error {
	for _, d := range domains {
		outcome := d.unchanged()
		if d.needsRedefining(r) {
			outcome.Config = Attached
		}
		if len(devicesOf(d.live, r.Group)) > 0 && !hasDevice(d.live, r.Path) && len(devicesOf(d.config, r.Group)) > 0 {
			outcome.Live = NextBoot
			report.note(restartNote, d.ref.Name)
		}
		report.Domains = append(report.Domains, outcome)
	}
	if o.DryRun {
		return nil
	}
	return h.switchOver(ctx, r, r, o)
}

// members returns the domains that have a region, or one of its group's former regions.
func (h *Host) members(r Region, s Store) ([]*domain, error) {
	marked, err := s.marked()
	if err != nil {
		return nil, err
	}
	formers := slices.DeleteFunc(marked, func(path string) bool { return groupOf(path) != r.Group })
	return h.usersOf(append(formers, r.files()...))
}

func (s Store) loadResizable(group string) (Region, error) {
	r, found, err := s.load(group)
	switch {
	case err != nil:
		return r, err
	case !found:
		return r, fmt.Errorf("group %s has no region in %s (xsctl status shows the groups, and xsctl attach makes one)", group, s)
	case r.Kept:
		return r, fmt.Errorf("--print may have given the region of group %s to guests that libvirt does not know (print a new --group with the size, and give the guests that one; or if there are none, set \"kept\" to false in %s)", group, s.file(group))
	}
	return r, nil
}

// lockMembers is lockIdleDomain for each of a region's members.
func (h *Host) lockMembers(r Region, o Options) (domains []*domain, release func(), err error) {
	users, err := h.members(r, o.Store)
	if err != nil {
		return nil, nil, err
	}
	var releases []func()
	release = func() {
		for _, unlock := range releases {
			unlock()
		}
	}
	for _, user := range users {
		d, unlock, err := h.lockIdleDomain(user.uuid(), o)
		if err != nil {
			release()
			return nil, nil, err
		}
		domains = append(domains, d)
		releases = append(releases, unlock)
	}
	slices.SortFunc(domains, func(a, b *domain) int { return cmp.Compare(a.ref.Name, b.ref.Name) })
	return domains, release, nil
}

// planResize says what will become of each domain, and returns the guests to drain.
func planResize(domains []*domain, old, r Region, o Options, report *Report) (moving []*domain, err error) {
	running := slices.DeleteFunc(slices.Clone(domains), func(d *domain) bool { return !hasDevice(d.live, old.Path) })
	obstacle := swapObstacle(running, old, r)
	for _, d := range domains {
		outcome := d.unchanged()
		if d.needsRedefining(r) {
			outcome.Config = Attached
		}
		switch {
		case len(d.drainedRegions()) > 0 && len(d.pendingUnplugs()) == 0: // an earlier attempt leaves those
			err = errors.Join(err, fmt.Errorf("%s is drained (run xsctl resume %[1]s first)", d.ref.Name))
		case hasDevice(d.saveImage, old.Path):
			err = errors.Join(err, fmt.Errorf("%s has the region in its managed save (start it and run xsctl resume %[1]s first)", d.ref.Name))
		case hasDevice(d.live, old.Path) && obstacle == "" && !o.NextBoot:
			outcome.Live = Attached
			moving = append(moving, d)
			err = errors.Join(err, planDrain(d, Options{Store: o.Store}, newMove(d.ref.Name, d.uuid(), o)))
		case d.live != nil && d.config == nil:
			err = errors.Join(err, fmt.Errorf("%s is transient, so it could never get the new region (shut it down, or use virsh define)", d.ref.Name))
		case d.live != nil && outcome.Config == Attached:
			outcome.Live = NextBoot
			report.note(restartNote, d.ref.Name)
		}
		report.Domains = append(report.Domains, outcome)
	}
	if obstacle != "" {
		report.note("No guest changes over while it runs, because %s.", obstacle)
	}
	if len(moving) < len(running) {
		report.note("The running guests go on sharing the old region of %s. They use TCP to those that have the new one, so restart them all together.", bytesize.Format(old.Size))
	}
	return moving, err
}

// swapObstacle says why some running guests cannot all exchange their region for r, or "".
func swapObstacle(running []*domain, old, r Region) string {
	for _, d := range running {
		if isMemory(r.Device) {
			return Models[r.Device] + " cannot be unplugged"
		}
		if slices.ContainsFunc(allDevicesOf(d.live), func(dev device) bool { return dev.kind == grant.NVDIMM }) {
			return d.ref.Name + " has an NVDIMM, and so cannot be drained"
		}
		if obstacle := d.plugObstacle(r.Size, old.Size); obstacle != "" {
			return d.ref.Name + " " + obstacle
		}
	}
	return ""
}

// replace puts r in the place of a group's old region, and moves some guests over to it.
func (h *Host) replace(ctx context.Context, old, r Region, moving []*domain, o Options) error {
	if err := o.Store.mark(old, r); err != nil {
		return err
	}
	// The new file comes first, so that a lack of memory disturbs no link.
	create := func() error {
		_, err := r.create()
		return err
	}
	steps := []step{{"create the new region", create, func() error { return nil }}} // Sweep undoes it
	for _, d := range moving {
		steps = append(steps, step{"take the old region from " + d.ref.Name,
			func() error { return h.drain(ctx, d, o) },
			func() error { return h.resumeAnew(ctx, d, o) }})
	}
	steps = append(steps, step{"record the new region", func() error { return h.switchOver(ctx, old, r, o) }, nil})
	if err := apply(ctx, steps); err != nil {
		return err
	}
	var err error
	for _, d := range moving {
		err = errors.Join(err, h.resumeAnew(ctx, d, o))
	}
	return err
}

// resumeAnew resumes a domain that has changed since it was described, even after an interrupt.
func (h *Host) resumeAnew(ctx context.Context, d *domain, o Options) error {
	now, err := h.describe(d.ref)
	if err != nil {
		return fmt.Errorf("reading %s: %w (run xsctl resume %[1]s)", d.ref.Name, err)
	}
	return h.resume(context.WithoutCancel(ctx), now, o, newMove(d.ref.Name, d.uuid(), o))
}

// switchOver points the group's record and definitions at the new region. The record comes
// first, so that finishResize knows where the definitions belong.
func (h *Host) switchOver(ctx context.Context, old, r Region, o Options) error {
	unlock, err := o.Store.awaitLock(ctx, o)
	if err != nil {
		return err
	}
	defer unlock()
	recorded, _, err := o.Store.load(old.Group)
	if err != nil {
		return err
	}
	if recorded != old {
		return errors.New("another xsctl has just changed the group (run this again)")
	}
	users, err := h.members(old, o.Store)
	if err != nil {
		return err
	}
	steps := []step{{"write " + o.Store.file(r.Group), func() error { return o.Store.save(r) }, func() error { return o.Store.save(old) }}}
	for _, d := range users {
		if d.needsRedefining(r) {
			steps = append(steps, step{"change the definition of " + d.ref.Name,
				func() error { return h.relocateDefinition(d, []RegionReport{{Region: r}}) },
				func() error { return h.redefine(d) }})
		}
	}
	return apply(ctx, steps)
}
