package virt

import (
	"errors"
	"slices"

	"libvirt.org/go/libvirtxml"
)

// libvirt does not tell AppArmor or SELinux about a region's files, so xsctl sees to it that a
// confined QEMU may open them.

// readCapabilities describes the host as the system's daemon sees it. One user's daemon confines
// guests with that user's rights alone, so for it the description is empty.
func (h *Host) readCapabilities() (libvirtxml.CapsHost, error) {
	if !h.system {
		return libvirtxml.CapsHost{}, nil
	}
	text, err := h.rpc.ConnectGetCapabilities()
	if err != nil {
		return libvirtxml.CapsHost{}, err
	}
	var caps libvirtxml.Caps
	err = caps.Unmarshal(text)
	return caps.Host, err
}

// A confinement is how a security module holds one QEMU.
type confinement struct {
	model string // apparmor or selinux
	label string // the profile or context, as far as it is known
	// static is set if the user has chosen the label, and libvirt does not make it.
	static bool
}

// isModule tells the security modules from libvirt's other models, such as dac.
func isModule(model string) bool { return model == "apparmor" || model == "selinux" }

// confinementsOf returns what will confine a definition's QEMU on a host.
func confinementsOf(host libvirtxml.CapsHost, def *libvirtxml.Domain) (found []confinement) {
	for _, model := range host.SecModel {
		if !isModule(model.Name) {
			continue
		}
		c := confinement{model: model.Name}
		for _, base := range model.Labels {
			if base.Type == def.Type {
				c.label = base.Value
			}
		}
		own := secLabel(def, model.Name)
		if own.Type == "static" {
			c.label, c.static = own.Label, true
		}
		if own.Type != "none" {
			found = append(found, c)
		}
	}
	return found
}

// secLabel returns a definition's label for a security module, or the zero value.
func secLabel(def *libvirtxml.Domain, model string) libvirtxml.DomainSecLabel {
	for _, l := range def.SecLabel {
		if l.Model == model || l.Model == "" {
			return l
		}
	}
	return libvirtxml.DomainSecLabel{}
}

// planAccess returns the steps that let the QEMUs of some definitions open regions. It fails if
// a rule is missing that xsctl cannot add.
func (h *Host) planAccess(defs []*libvirtxml.Domain, notes *Notes) (steps []step, err error) {
	host, err := h.capabilities()
	if err != nil {
		return nil, err
	}
	var all []confinement
	for _, def := range defs {
		for _, c := range confinementsOf(host, def) {
			if !slices.Contains(all, c) {
				all = append(all, c)
			}
		}
	}
	for _, c := range all {
		switch {
		case c.model == "selinux":
			err = errors.Join(err, hostSELinux.admits(c.label))
		case c.static:
			err = errors.Join(err, hostAppArmor.admits(c.label))
		default:
			more, failure := hostAppArmor.planRule(notes)
			steps = append(steps, more...)
			err = errors.Join(err, failure)
		}
	}
	return steps, err
}

// Access says whether the host's security module lets guests open regions.
type Access struct {
	// Models has apparmor or selinux, if that confines guests.
	Models []string
	// LacksRule is set if AppArmor has no rule for regions, and xsctl attach would add it.
	LacksRule bool
	// Err names an obstacle that xsctl cannot remove, and its cure.
	Err error
}

// access looks at the domains that have a region, and at one with libvirt's usual labels.
func (h *Host) access(domains []*domain) (a Access) {
	usual := &libvirtxml.Domain{Type: "kvm"}
	host, err := h.capabilities()
	if err != nil {
		return Access{Err: err}
	}
	for _, c := range confinementsOf(host, usual) {
		a.Models = append(a.Models, c.model)
	}
	steps, err := h.planAccess(append(definitionsOf(domains), usual), new(Notes))
	a.LacksRule = len(steps) > 0
	a.Err = err
	return a
}

func definitionsOf(domains []*domain) (defs []*libvirtxml.Domain) {
	for _, d := range domains {
		defs = append(defs, d.current())
	}
	return defs
}
