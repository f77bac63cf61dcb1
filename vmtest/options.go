package vmtest

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/xensock/xensock/internal/base/typed"
	"github.com/xensock/xensock/internal/guest/agentproto"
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
func (h Hypervisor) String() string { return nameOf(h, hypervisorNames) }

// ParseHypervisor is the inverse of String.
func ParseHypervisor(s string) (Hypervisor, error) {
	return parseName[Hypervisor](s, hypervisorNames, "%q is not a hypervisor: use qemu or xen")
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
func (t GuestType) String() string { return nameOf(t, guestTypeNames) }

// ParseGuestType is the inverse of String.
func ParseGuestType(s string) (GuestType, error) {
	return parseName[GuestType](s, guestTypeNames, "%q is not a type of Xen guest: use pv or pvh")
}

// MemoryDevice is the virtual hardware that gives a QEMU guest its region.
type MemoryDevice uint8

// The devices.
const (
	Ivshmem MemoryDevice = iota // ivshmem-plain
	Pmem                        // virtio-pmem-pci, which the guest presents as device DAX
	NVDIMM                      // nvdimm, which is device DAX too, and the only one that RHEL has
)

var memoryDeviceNames = []string{Ivshmem: "ivshmem", Pmem: "pmem", NVDIMM: "nvdimm"}

// isDAX reports whether the guest presents the region as device DAX.
func (d MemoryDevice) isDAX() bool { return d == Pmem || d == NVDIMM }

// String returns "ivshmem", "pmem" or "nvdimm".
func (d MemoryDevice) String() string { return nameOf(d, memoryDeviceNames) }

// ParseMemoryDevice is the inverse of String.
func ParseMemoryDevice(name string) (MemoryDevice, error) {
	return parseName[MemoryDevice](name, memoryDeviceNames, "unknown memory device %q: use ivshmem, pmem or nvdimm")
}

// chosenXenstored returns the xenstore daemon that the environment names.
func chosenXenstored() (agentproto.Xenstored, error) {
	daemons := []string{string(agentproto.CXenstored), string(agentproto.OXenstored)}
	name := cmp.Or(os.Getenv("XSVM_XENSTORED"), daemons[0])
	i, err := parseName[uint8](name, daemons, "XSVM_XENSTORED is %q: use xenstored or oxenstored")
	return agentproto.Xenstored(daemons[i]), err
}

// Accel is the way in which QEMU executes guest code.
type Accel uint8

const (
	// Auto is KVM if a trial boot with it works, and otherwise TCG.
	Auto Accel = iota
	// KVM is hardware virtualization.
	KVM
	// TCG is emulation, which works everywhere.
	TCG
	// NestedKVM makes each host an emulated AMD machine, and runs its guests under
	// that machine's KVM. It works everywhere, and is slower than TCG. It shows
	// how guests behave under KVM, but not how fast.
	NestedKVM
)

var accelNames = []string{Auto: "auto", KVM: "kvm", TCG: "tcg", NestedKVM: "nested-kvm"}

// String returns "auto", "kvm", "tcg" or "nested-kvm".
func (a Accel) String() string { return nameOf(a, accelNames) }

// ParseAccel is the inverse of String.
func ParseAccel(s string) (Accel, error) {
	return parseName[Accel](s, accelNames, "%q is not an accelerator: use auto, kvm, tcg or nested-kvm")
}

// nameOf returns the name of an option's value, or for one that has none, a Go conversion.
func nameOf[T ~uint8](value T, names []string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return fmt.Sprintf("%s(%d)", reflect.TypeFor[T]().Name(), uint8(value))
}

// parseName is the inverse of nameOf, but ignores case and surrounding space.
// errorFormat has one verb, for a name that is unknown.
func parseName[T ~uint8](name string, names []string, errorFormat string) (T, error) {
	if i := slices.Index(names, typed.Word(name)); i >= 0 {
		return T(i), nil
	}
	return 0, fmt.Errorf(errorFormat, name)
}
