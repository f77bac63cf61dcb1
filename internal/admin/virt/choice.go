package virt

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/sys/machine"
)

// guestTraits are what is known of the guests that a region is for.
type guestTraits struct {
	// secureBoot is set if a guest's kernel is likely to be locked down, which forbids mapping
	// ivshmem.
	secureBoot bool
	// redHat is set if a guest's kernel is likely to have no driver for virtio-pmem.
	redHat bool
	// lacks has the devices that one of their QEMUs lacks.
	lacks []grant.Device
	// size is what their CPUs call for, or 0.
	size int64
}

// cachedDevice returns the simplest kind that guests will map write-back. Only
// on Intel does KVM overrule a guest that maps a PCI device uncached, and
// emulation has no memory types.
func cachedDevice(cpu machine.CPU, kvm bool) grant.Device {
	if !kvm || cpu.Intel {
		return grant.Ivshmem
	}
	return grant.Pmem
}

// choose returns the device for a new group. NVDIMM comes last, since it ties guests to their
// host.
func (t guestTraits) choose(cached grant.Device) grant.Device {
	qemus := QEMUInfo{Lacks: t.lacks}
	switch {
	case qemus.LacksFor(grant.Ivshmem) == "" && cached == grant.Ivshmem && !t.secureBoot:
		return grant.Ivshmem
	case qemus.LacksFor(grant.Pmem) == "" && !t.redHat:
		return grant.Pmem
	}
	return grant.NVDIMM
}

// doubts says what speaks against a device for these guests.
func (t guestTraits) doubts(kind, cached grant.Device) (notes Notes) {
	if kind == grant.Ivshmem && cached != grant.Ivshmem {
		notes.note("On this host's CPU, KVM guests usually map ivshmem uncached, which is slow. A group made with --device pmem is cached.")
	}
	if kind == grant.Ivshmem && t.secureBoot {
		notes.note("Under Secure Boot, a guest's kernel usually forbids mapping ivshmem, and its links use TCP. A group made with --device pmem works there.")
	}
	if kind == grant.Pmem && t.redHat {
		notes.note("The kernel of RHEL and its rebuilds has no driver for virtio-pmem, so such a guest's links use TCP. A group made with --device nvdimm works there.")
	}
	if kind == grant.NVDIMM {
		notes.note("A guest with an NVDIMM cannot be migrated, saved or snapshotted with its memory.")
	}
	return notes
}

// splitsAtomics reports whether QEMU will run the guest's atomic instructions in two steps.
func (d *domain) splitsAtomics() bool {
	def := d.current()
	return def.Type != "kvm" && hasOneCPU(def)
}

// canUse refuses a device that a domain is unlikely to be able to use.
func (d *domain) canUse(r Region, cpu machine.CPU) error {
	const cure = "put it and its peers into a new --group, or insist with --device"
	switch {
	case d.splitsAtomics():
		return fmt.Errorf(`%s is emulated with one CPU, whose atomic instructions are not atomic between guests (with virsh edit, set <vcpu current="1">2</vcpu>, or insist with --device %s)`, d.ref.Name, r.Device)
	case r.Device == grant.Ivshmem && cachedDevice(cpu, d.current().Type == "kvm") != grant.Ivshmem:
		return fmt.Errorf("%s uses KVM, which on this host's CPU maps the ivshmem device of group %s too slowly (%s ivshmem)", d.ref.Name, r.Group, cure)
	case r.Device == grant.Ivshmem && d.mayEnforceSecureBoot():
		return fmt.Errorf("%s seems to have Secure Boot, under which a kernel forbids mapping the ivshmem device of group %s (%s ivshmem)", d.ref.Name, r.Group, cure)
	case r.Device == grant.Pmem && runsRedHat(d.current()):
		return fmt.Errorf("%s runs RHEL or a rebuild, whose kernel has no driver for the virtio-pmem device of group %s (%s pmem)", d.ref.Name, r.Group, cure)
	}
	return nil
}

// traitsOf describes the domains that are to get a region.
func (h *Host) traitsOf(domains []*domain) guestTraits {
	t := guestTraits{size: sizeForDomains(domains)}
	for _, d := range domains {
		def := d.current()
		t.secureBoot = t.secureBoot || d.mayEnforceSecureBoot()
		t.redHat = t.redHat || runsRedHat(def)
		t.lacks = append(t.lacks, h.qemuInfo(def.Devices.Emulator).Lacks...)
	}
	return t
}

// mayEnforceSecureBoot reports whether a domain's firmware may have enrolled keys. libvirt 9.0
// does not say which firmware it will pick for EFI, and on q35 prefers one with keys. So only a
// definition that rules them out counts as having none.
func (d *domain) mayEnforceSecureBoot() bool {
	boot := cmp.Or(d.config, d.live).OS
	if boot == nil {
		return false
	}
	features := map[string]string{}
	if boot.FirmwareInfo != nil {
		for _, f := range boot.FirmwareInfo.Features {
			features[f.Name] = f.Enabled
		}
	}
	loader := cmp.Or(boot.Loader, new(libvirtxml.DomainLoader))
	switch {
	case features["enrolled-keys"] != "":
		return features["enrolled-keys"] == "yes"
	case features["secure-boot"] != "":
		return features["secure-boot"] == "yes"
	case loader.Secure != "":
		return loader.Secure == "yes"
	}
	return boot.Firmware == "efi" && loader.Path == "" && boot.Type != nil && strings.Contains(boot.Type.Machine, "q35")
}

var redHatFamily = regexp.MustCompile(`^http://(redhat\.com/rhel|rockylinux\.org|almalinux\.org|centos\.org)/`)

// runsRedHat goes by the operating system that virt-install and its like note in a definition.
func runsRedHat(def *libvirtxml.Domain) bool {
	var metadata struct {
		OS struct {
			ID string `xml:"id,attr"`
		} `xml:"libosinfo>os"`
	}
	readMetadata(def, &metadata)
	return redHatFamily.MatchString(metadata.OS.ID)
}
