package vmtest

import (
	"fmt"
	"slices"
)

// Hypervisor is what guests run on.
type Hypervisor uint8

const (
	// QEMU makes each guest a QEMU of its own. Guests share an ivshmem region.
	QEMU Hypervisor = iota
	// Xen makes each host a QEMU that runs Xen, and each guest a domain in it.
	// Guests share memory by granting pages.
	Xen
)

var hypervisorNames = []string{QEMU: "qemu", Xen: "xen"}

// String returns "qemu" or "xen".
func (h Hypervisor) String() string {
	if int(h) < len(hypervisorNames) {
		return hypervisorNames[h]
	}
	return fmt.Sprintf("Hypervisor(%d)", h)
}

// ParseHypervisor is the inverse of String.
func ParseHypervisor(s string) (Hypervisor, error) {
	if i := slices.Index(hypervisorNames, s); i >= 0 {
		return Hypervisor(i), nil
	}
	return QEMU, fmt.Errorf("%q is not a hypervisor: use qemu or xen", s)
}

// GuestType is the way in which Xen virtualizes a guest.
type GuestType uint8

const (
	// PV is paravirtualization, which needs no help from the CPU.
	PV GuestType = iota
	// PVH uses the CPU's virtualization extensions, but no emulated devices.
	PVH
)

var guestTypeNames = []string{PV: "pv", PVH: "pvh"}

// String returns "pv" or "pvh", as xl spells them.
func (t GuestType) String() string {
	if int(t) < len(guestTypeNames) {
		return guestTypeNames[t]
	}
	return fmt.Sprintf("GuestType(%d)", t)
}

// ParseGuestType is the inverse of String.
func ParseGuestType(s string) (GuestType, error) {
	if i := slices.Index(guestTypeNames, s); i >= 0 {
		return GuestType(i), nil
	}
	return PV, fmt.Errorf("%q is not a type of Xen guest: use pv or pvh", s)
}
