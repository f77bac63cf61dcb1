package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/xensock/xensock/grant"
)

// Attach gives one or more domains their group's region, or changes nothing.
func (h *Host) Attach(ctx context.Context, names []string, o Options, w Wish) (*Report, error) {
	unlock, err := o.Store.lock(o.DryRun)
	if err != nil {
		return nil, err
	}
	defer unlock()
	domains, err := h.lookUp(names)
	if err != nil {
		return nil, err
	}
	owner, err := h.qemuUser(domains[0].definitions()[0])
	if err != nil {
		return nil, err
	}
	report := newReport(o.DryRun)
	kvm := slices.ContainsFunc(domains, func(d *domain) bool { return d.definitions()[0].Type == "kvm" })
	w.secureBoot = slices.ContainsFunc(domains, func(d *domain) bool { return enforcesSecureBoot(d.definitions()[0]) })
	region, err := w.resolve(o, owner, kvm, report)
	if err != nil {
		return nil, err
	}

	// What is hardest to undo comes last: a paused guest cannot let go of a device.
	var configs, running, paused []step
	var refusals error
	dev := device{kind: grant.Ivshmem, path: region.Path, shmem: region.shmem()} // nothing else is plugged in
	for _, d := range domains {
		outcome, err := h.planAttach(d, region.Region, o, w, report)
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
			*guests = append(*guests, step{"plug the device into " + d.ref.Name,
				func() error { return h.add(d, dev.shmem, inGuest) },
				func() error { return h.unplug(context.WithoutCancel(ctx), d, dev, o.Timeout) }})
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

func (h *Host) planAttach(d *domain, r Region, o Options, w Wish, report *Report) (DomainReport, error) {
	outcome, name := d.unchanged(), d.ref.Name
	if len(d.drainedOf()) > 0 {
		return outcome, fmt.Errorf("%s is drained (run xsctl resume %[1]s first)", name)
	}
	for _, def := range d.definitions() {
		for _, dev := range devicesOf(def, r.Group) {
			if dev.path != r.Path {
				return outcome, fmt.Errorf("%s has a device for %s, which is not this host's region (run xsctl detach --group %s %[1]s first)", name, dev.path, r.Group)
			}
		}
	}
	// Whoever names the owner may be counting on a supplementary group.
	if user, err := h.qemuUser(d.definitions()[0]); err != nil {
		return outcome, err
	} else if w.Owner == nil && !r.opensTo(user) {
		return outcome, fmt.Errorf("the QEMU of %s runs as %v, and could not open a region of %v with mode %v (give --owner and --mode that suit all the group's domains)", name, user, r.Owner, r.Mode)
	}
	if d.saved != nil && !has(d.saved, r.Path) {
		outcome.Config = Attached
		if r.Device == grant.Pmem {
			if err := r.fitsInMemory(d); err != nil {
				return outcome, err
			}
		}
	}
	switch {
	case d.live == nil || has(d.live, r.Path):
	case r.Device == grant.Pmem && d.saved == nil:
		return outcome, fmt.Errorf("%s is transient, and virtio-pmem is added only at boot (create it with what xsctl attach --print libvirt gives)", name)
	case o.NextBoot && d.saved == nil:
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

func errTransient(d *domain) error {
	return fmt.Errorf("%s is transient, so it has no next boot (leave out --next-boot, or use virsh define)", d.ref.Name)
}
