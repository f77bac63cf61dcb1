package virt

import (
	"slices"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// addRegion adds what a definition lacks of a region's devices.
func (x draft) addRegion(d *domain, r Region) error {
	if r.Device == grant.Pmem && !hasInterlock(d.config, r.Group) {
		if err := appendValue(x.devices(), r.interlock()); err != nil {
			return err
		}
	}
	switch {
	case hasDevice(d.config, r.Path):
		return nil
	case r.Device == grant.Ivshmem:
		return appendValue(x.devices(), r.shmem())
	}
	return x.addMemoryDevice(d.config, r)
}

// removeGroup takes out a group's devices and interlocks.
func (x draft) removeGroup(d *domain, group string) {
	for _, dev := range append(devicesOf(d.config, group), interlocksOf(d.config, group)...) {
		if dev.kind == grant.Ivshmem {
			drop(x.shmem(dev.path))
		} else {
			x.setArgs(withoutGroup(x.args(), group))
		}
	}
}

// addToDefinition gives a domain's definition a region, and the room that it needs.
func (h *Host) addToDefinition(d *domain, r Region) error {
	err := h.extend(d, func(x draft) error { return x.addRegion(d, r) })
	if err != nil {
		return explainAdd(err, d)
	}
	return nil
}

// removeFromDefinition takes a group out of a domain's definition. With the last group goes
// what was added for the sake of regions, unless the definition has come to depend on that.
func (h *Host) removeFromDefinition(d *domain, group string, notes *Notes) error {
	x, err := newDraft(d.configXML)
	if err != nil {
		return err
	}
	x.removeGroup(d, group)
	added, found := additionsOf(d.config)
	if !found {
		return h.define(x)
	}
	bare := x.clone()
	bare.revert(added, d.config, group)
	refusal := h.define(bare)
	if refusal == nil {
		return nil
	}
	if err := h.define(x); err != nil {
		return err
	}
	notes.note("%s keeps the memory settings and the PCI controllers that attach added, since libvirt refuses its definition without them: %v.", d.ref.Name, refusal)
	return nil
}

// needsRedefining reports whether relocateDefinition has anything to do for a region.
func (d *domain) needsRedefining(r Region) bool {
	isElsewhere := func(dev device) bool { return dev.path != r.Path }
	return slices.ContainsFunc(devicesOf(d.config, r.Group), isElsewhere) || d.lostInterlock(r.Group)
}

// lostInterlock reports whether a migration has made the definition from a drained guest.
func (d *domain) lostInterlock(group string) bool {
	return d.isOwedInterlock(group) && lacksInterlock(d.config, group)
}

// relocate points a definition's devices at the given regions.
func (x draft) relocate(def *libvirtxml.Domain, regions []RegionReport) {
	for _, r := range regions {
		for _, dev := range devicesOf(def, r.Group) {
			if dev.kind == grant.Ivshmem {
				x.moveShmem(dev, r.Path, r.Size)
			} else {
				x.setArgs(relocateArgs(x.args(), dev, r.Region))
			}
		}
		for _, dev := range interlocksOf(def, r.Group) {
			x.moveShmem(dev, r.InterlockPath(), dev.size)
		}
	}
}

// relocateDefinition points a domain's definition at the given regions, and makes room for them.
func (h *Host) relocateDefinition(d *domain, regions []RegionReport) error {
	return h.extend(d, func(x draft) error {
		x.relocate(d.config, regions)
		for _, r := range regions {
			if !d.lostInterlock(r.Group) {
				continue
			}
			if err := appendValue(x.devices(), r.interlock()); err != nil {
				return err
			}
		}
		return nil
	})
}

// relocatedXML returns one of a domain's definitions, with its devices pointed at the given
// regions.
func (h *Host) relocatedXML(ref libvirt.Domain, flags libvirt.DomainXMLFlags, regions []RegionReport) (string, error) {
	def, text, err := h.definition(ref, flags)
	if err != nil {
		return "", err
	}
	x, err := newDraft(text)
	if err != nil {
		return "", err
	}
	x.relocate(def, regions)
	return x.text()
}
