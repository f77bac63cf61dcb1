package virt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/internal/sys/machine"
)

// A domain is what libvirt said about one of its domains when describe asked.
type domain struct {
	ref       libvirt.Domain
	live      *libvirtxml.Domain // is the running guest's definition, or nil
	config    *libvirtxml.Domain // is the definition for the next boot, and nil if it is transient
	saveImage *libvirtxml.Domain // is the definition in its managed save, or nil
	configXML string             // is config as libvirt gave it, since parsing drops what is unknown
	paused    bool               // is set if it is active, with its CPUs stopped for any reason
}

func (d *domain) uuid() string { return machine.FormatUUID(d.ref.UUID) }

func (d *domain) is(other *domain) bool { return d.ref.UUID == other.ref.UUID }

// current returns the live definition, or else the persistent one.
func (d *domain) current() *libvirtxml.Domain { return cmp.Or(d.live, d.config) }

var errNoDomain = errors.New("libvirt has no domain")

// lookUp describes the domains with the given names or UUIDs, each once.
func (h *Host) lookUp(names []string) ([]*domain, error) {
	var domains []*domain
	for _, name := range names {
		ref, err := h.find(name)
		if err != nil {
			return nil, err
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

// find looks for a name as it is given, and then without the white space that a list in a file
// may have left around it.
func (h *Host) find(name string) (libvirt.Domain, error) {
	trimmed := strings.TrimSpace(name)
	ref, err := h.rpc.DomainLookupByName(name)
	if libvirt.IsNotFound(err) && trimmed != name {
		ref, err = h.rpc.DomainLookupByName(trimmed)
	}
	if uuid, bad := machine.ParseUUID(trimmed); bad == nil && libvirt.IsNotFound(err) {
		ref, err = h.rpc.DomainLookupByUUID(uuid)
	}
	switch {
	case libvirt.IsNotFound(err) && strings.Contains(name, ","):
		return ref, fmt.Errorf("%w %q (put spaces between names, and no commas)", errNoDomain, name)
	case libvirt.IsNotFound(err):
		return ref, fmt.Errorf("%w %q (virsh list --all shows the names)", errNoDomain, name)
	case err != nil:
		return ref, fmt.Errorf("looking for %s: %w", name, err)
	}
	return ref, nil
}

func (h *Host) list() ([]libvirt.Domain, error) {
	refs, _, err := h.rpc.ConnectListAllDomains(1, 0)
	return refs, err
}

// Names returns the names of all domains.
func (h *Host) Names() (names []string, err error) {
	refs, err := h.list()
	for _, ref := range refs {
		names = append(names, ref.Name)
	}
	return names, err
}

// describeAll describes every domain, except those that disappear while it asks.
func (h *Host) describeAll() (domains []*domain, err error) {
	refs, err := h.list()
	if err != nil {
		return nil, fmt.Errorf("listing libvirt's domains: %w", err)
	}
	for _, ref := range refs {
		d, err := h.describe(ref)
		if libvirt.IsNotFound(err) || err == nil && d.current() == nil {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading %s: %w", ref.Name, err)
		}
		domains = append(domains, d)
	}
	return domains, nil
}

// users returns the domains that have the region or its interlock, running, saved or in their
// definition.
func (h *Host) users(r Region) ([]*domain, error) { return h.usersOf(r.files()) }

func (h *Host) usersOf(paths []string) ([]*domain, error) {
	domains, err := h.describeAll()
	return slices.DeleteFunc(domains, func(d *domain) bool {
		devices := slices.Concat(sharedMemoryOf(d.live), sharedMemoryOf(d.saveImage), sharedMemoryOf(d.config))
		return !slices.ContainsFunc(devices, func(dev device) bool { return slices.Contains(paths, dev.path) })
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
	if d.saveImage, err = h.managedSave(ref); err != nil {
		return nil, err
	}
	if persistent != 0 {
		d.config, d.configXML, err = h.definition(ref, libvirt.DomainXMLInactive|libvirt.DomainXMLSecure)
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
