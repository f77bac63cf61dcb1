package virt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/sys/machine"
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
	w.guests = h.traitsOf(domains)
	region, err := w.plan(o, owner, kvm, &report.Notes)
	if err != nil {
		return nil, err
	}
	report.Region = &region.RegionReport
	access, err := h.planAccess(definitionsOf(domains), &report.Notes)
	if err != nil {
		return nil, err
	}

	// The steps that are hardest to undo come last. A paused guest cannot let go of a device.
	var configs, running, paused []step
	var refusals error
	for _, d := range domains {
		outcome, err := h.planAttach(d, region.Region, o, w, &report.Notes)
		refusals = errors.Join(refusals, err)
		report.Domains = append(report.Domains, outcome)
		if outcome.Config == Attached {
			configs = append(configs, step{"add the device to the definition of " + d.ref.Name,
				func() error { return h.addToDefinition(d, region.Region) },
				func() error { return h.redefine(d) }})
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
	if refusals != nil {
		return nil, refusals
	}
	members, err := h.membersWith(region.Region, domains)
	if err != nil {
		return nil, err
	}
	if w.Size == 0 {
		noteSmallRegion(region.Region, members, &report.Notes)
	}
	err = h.noteShutOut(region.Region, members, &report.Notes)
	if err != nil || o.DryRun {
		return report, err
	}
	create := region.step(o.Store, func() error {
		users, err := h.users(region.Region)
		if len(users) > 0 {
			return fmt.Errorf("%s still has it (run xsctl detach later)", users[0].ref.Name)
		}
		return err
	})
	return report, apply(ctx, slices.Concat(access, []step{create}, configs, running, paused))
}

// membersWith returns the domains that have a region once some more have joined its group.
func (h *Host) membersWith(r Region, joining []*domain) ([]*domain, error) {
	members, err := h.users(r)
	members = slices.DeleteFunc(members, func(d *domain) bool { return slices.ContainsFunc(joining, d.is) })
	return append(members, joining...), err
}

// noteSmallRegion says so if a group has outgrown its region.
func noteSmallRegion(r Region, members []*domain, notes *Notes) {
	size := sizeForDomains(members)
	if size > r.Size {
		notes.note("The region is too small for a job on all the group's CPUs, which calls for %s. Run %s.", bytesize.Format(size), r.ResizeCommand(size))
	}
}

// noteShutOut names the members whose QEMU the region's owner and mode do not admit.
func (h *Host) noteShutOut(r Region, members []*domain, notes *Notes) error {
	for _, d := range members {
		user, err := h.qemuUser(d.current())
		if err != nil {
			return err
		}
		if !r.opensTo(user) {
			notes.note("The QEMU of %s runs as %v. Unless a supplementary group admits it, it cannot open the region, and the guest will not start.", d.ref.Name, user)
		}
	}
	return nil
}

// planAttach says what attaching will do to one domain, or why it cannot be done.
func (h *Host) planAttach(d *domain, r Region, o Options, w RegionSpec, notes *Notes) (outcome DomainReport, err error) {
	outcome = d.unchanged()
	if err := h.canAttach(d, r, w); err != nil {
		return outcome, err
	}
	if d.config != nil {
		outcome.Config = changeIf(!hasDevice(d.config, r.Path) || lacksInterlock(d.config, r.Group) || lacksRoom(d.config), Attached)
	}
	if d.splitsAtomics() {
		notes.note(`%s is emulated with one CPU, whose atomic instructions are not atomic between guests. With virsh edit, set <vcpu current="1">2</vcpu>.`, d.ref.Name)
	}
	switch {
	case lacksInterlock(d.saveImage, r.Group):
		notes.note("%s will wake from its managed save without an interlock. Run this again then.", d.ref.Name)
	case d.saveImage != nil && !hasDevice(d.saveImage, r.Path):
		outcome.Live = NextBoot
		notes.note("%s will wake from its managed save without the device. Shut it down and start it then.", d.ref.Name)
	case lacksInterlock(d.live, r.Group):
		outcome.Live, err = d.planInterlock(o, notes)
	case d.live != nil && !hasDevice(d.live, r.Path):
		outcome.Live, err = d.planPlug(r, o, notes)
	}
	return outcome, err
}

// canAttach refuses a domain that could not start with a region, or could not use it.
func (h *Host) canAttach(d *domain, r Region, w RegionSpec) error {
	name := d.ref.Name
	if len(d.drainedRegions()) > 0 {
		return fmt.Errorf("%s is drained (run xsctl resume %[1]s first)", name)
	}
	def := cmp.Or(d.config, d.live) // a guest may run with the region from before a resize
	for _, dev := range devicesOf(def, r.Group) {
		if dev.path != r.Path {
			return fmt.Errorf("%s has a device for %s, which is not this host's region (run xsctl detach --group %s %[1]s first)", name, dev.path, r.Group)
		}
	}
	user, err := h.qemuUser(d.current())
	if err != nil {
		return err
	}
	// An owner that the user has named is not checked, as that may rely on a supplementary group.
	if w.Owner == nil && !r.opensTo(user) {
		return fmt.Errorf("the QEMU of %s runs as %v, and could not open a region of %v with mode %v (give --owner and --mode that suit all the group's domains)", name, user, r.Owner, r.Mode)
	}
	if hasDevice(def, r.Path) {
		return nil
	}
	if err := h.supports(def.Devices.Emulator, r.Device, name); err != nil {
		return err
	}
	if isMemory(r.Device) && d.config != nil {
		if err := d.canAddMemoryDevice(r.Device); err != nil {
			return err
		}
	}
	if w.Device != "" {
		return nil
	}
	return d.canUse(r, machine.Processor())
}

// planPlug says whether a running guest gets a region now, or at its next start.
func (d *domain) planPlug(r Region, o Options, notes *Notes) (Change, error) {
	obstacle := d.plugObstacle(r.Size, 0)
	switch {
	case isMemory(r.Device):
		obstacle = "can be given " + Models[r.Device] + " only at boot"
	case len(devicesOf(d.live, r.Group)) > 0:
		obstacle = "runs with another region of this group"
	}
	switch {
	case o.NextBoot && d.config == nil:
		return Unchanged, errTransient(d)
	case obstacle != "" && d.config == nil:
		return Unchanged, fmt.Errorf("%s is transient, and %s (create it with what xsctl attach --print libvirt gives)", d.ref.Name, obstacle)
	case o.NextBoot, isMemory(r.Device):
		notes.note(restartNote, d.ref.Name)
	case obstacle != "":
		notes.note(restartNote+" It %s.", d.ref.Name, obstacle)
	default:
		return Attached, nil
	}
	return NextBoot, nil
}

const restartNote = "%s gets the device when it is next shut down and started; a reboot from inside is not enough."

// planInterlock says how a guest that is running with virtio-pmem gets the interlock.
func (d *domain) planInterlock(o Options, notes *Notes) (Change, error) {
	obstacle := d.busObstacle()
	switch {
	case o.NextBoot && d.config == nil:
		return Unchanged, errTransient(d)
	case obstacle != "" && d.config == nil:
		return Unchanged, fmt.Errorf("%s is transient, and %s (create it again with what xsctl attach --print libvirt gives)", d.ref.Name, obstacle)
	case o.NextBoot, obstacle != "":
		notes.note("%s gets its interlock when it is next shut down and started. Until then, nothing keeps it from being migrated or saved without a drain.", d.ref.Name)
		return NextBoot, nil
	}
	return Attached, nil
}

func errTransient(d *domain) error {
	return fmt.Errorf("%s is transient, so it has no next boot (leave out --next-boot, or use virsh define)", d.ref.Name)
}
