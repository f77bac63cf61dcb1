package virt

import (
	"errors"
	"fmt"
	"slices"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/internal/sys/machine"
)

// A domain has a live definition while it runs, and a saved one unless it is transient.
type domain struct {
	ref         libvirt.Domain
	live, saved *libvirtxml.Domain
	image       *libvirtxml.Domain // of a managed save, from which it will start
	savedXML    string             // as libvirt gave it, since parsing drops what is unknown
	paused      bool               // or otherwise active with its CPUs stopped
}

func (d *domain) uuid() string { return machine.FormatUUID(d.ref.UUID) }

func (d *domain) definitions() []*libvirtxml.Domain {
	return slices.DeleteFunc([]*libvirtxml.Domain{d.live, d.saved}, func(def *libvirtxml.Domain) bool { return def == nil })
}

var errNoDomain = errors.New("libvirt has no domain")

// lookUp takes names or UUIDs, and drops repeats.
func (h *Host) lookUp(names []string) ([]*domain, error) {
	var domains []*domain
	for _, name := range names {
		ref, err := h.rpc.DomainLookupByName(name)
		if uuid, bad := machine.ParseUUID(name); bad == nil && libvirt.IsNotFound(err) {
			ref, err = h.rpc.DomainLookupByUUID(uuid)
		}
		if libvirt.IsNotFound(err) {
			return nil, fmt.Errorf("%w %q (virsh list --all shows the names)", errNoDomain, name)
		} else if err != nil {
			return nil, fmt.Errorf("looking for %s: %w", name, err)
		}
		if slices.ContainsFunc(domains, func(d *domain) bool { return d.ref.UUID == ref.UUID }) {
			continue
		}
		d, err := h.describe(ref)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", name, err)
		}
		domains = append(domains, d)
	}
	return domains, nil
}

func (h *Host) list() ([]libvirt.Domain, error) {
	refs, _, err := h.rpc.ConnectListAllDomains(1, 0)
	return refs, err
}

// Names returns those of all domains.
func (h *Host) Names() (names []string, err error) {
	refs, err := h.list()
	for _, ref := range refs {
		names = append(names, ref.Name)
	}
	return names, err
}

// describeAll leaves out the domains that go while it asks.
func (h *Host) describeAll() (domains []*domain, err error) {
	refs, err := h.list()
	if err != nil {
		return nil, fmt.Errorf("listing libvirt's domains: %w", err)
	}
	for _, ref := range refs {
		d, err := h.describe(ref)
		if libvirt.IsNotFound(err) || err == nil && len(d.definitions()) == 0 {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading %s: %w", ref.Name, err)
		}
		domains = append(domains, d)
	}
	return domains, nil
}

// users returns the domains that have the region, running, saved or in their definition.
func (h *Host) users(r Region) ([]*domain, error) {
	domains, err := h.describeAll()
	return slices.DeleteFunc(domains, func(d *domain) bool {
		return !has(d.live, r.Path) && !has(d.image, r.Path) && !has(d.saved, r.Path)
	}), err
}

func (h *Host) describe(ref libvirt.Domain) (*domain, error) {
	state, _, err := h.state(ref)
	if err != nil {
		return nil, err
	}
	persistent, err := h.rpc.DomainIsPersistent(ref)
	if err != nil {
		return nil, err
	}
	d := &domain{ref: ref}
	if state != libvirt.DomainShutoff {
		d.paused = state != libvirt.DomainRunning && state != libvirt.DomainBlocked
		if d.live, _, err = h.definition(ref, 0); err != nil {
			return nil, err
		}
	}
	if d.image, err = h.managedSave(ref); err != nil {
		return nil, err
	}
	if persistent != 0 {
		d.saved, d.savedXML, err = h.definition(ref, libvirt.DomainXMLInactive|libvirt.DomainXMLSecure)
	}
	return d, err
}

func (h *Host) managedSave(ref libvirt.Domain) (*libvirtxml.Domain, error) {
	if saved, err := h.rpc.DomainHasManagedSaveImage(ref, 0); err != nil || saved == 0 {
		return nil, err
	}
	def, _, err := parseDomain(h.rpc.DomainManagedSaveGetXMLDesc(ref, 0))
	return def, err
}

func (h *Host) state(ref libvirt.Domain) (libvirt.DomainState, libvirt.DomainShutoffReason, error) {
	state, reason, err := h.rpc.DomainGetState(ref, 0)
	return libvirt.DomainState(state), libvirt.DomainShutoffReason(reason), err
}

func (h *Host) definition(ref libvirt.Domain, flags libvirt.DomainXMLFlags) (*libvirtxml.Domain, string, error) {
	return parseDomain(h.rpc.DomainGetXMLDesc(ref, flags))
}

func parseDomain(text string, err error) (*libvirtxml.Domain, string, error) {
	if err != nil {
		return nil, "", err
	}
	def := new(libvirtxml.Domain)
	if err := def.Unmarshal(text); err != nil {
		return nil, "", err
	}
	if def.Devices == nil {
		return nil, "", errors.New("its XML lists no devices")
	}
	return def, text, nil
}
