package device

import (
	"fmt"
	"strings"
)

// A Type is the kind of virtual hardware that gives a guest a region.
type Type string

// The devices. A region file is made either for Ivshmem or for the other two.
const (
	Ivshmem Type = "ivshmem" // QEMU's ivshmem-plain
	Pmem    Type = "pmem"    // QEMU's virtio-pmem-pci, as device DAX
	NVDIMM  Type = "nvdimm"  // QEMU's nvdimm, as device DAX
)

// ParseType returns the type that has this name here or in QEMU, in any case and with any space around it.
func ParseType(name string) (Type, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "ivshmem", "ivshmem-plain":
		return Ivshmem, nil
	case "pmem", "virtio-pmem", "virtio-pmem-pci":
		return Pmem, nil
	case "nvdimm":
		return NVDIMM, nil
	}
	return "", fmt.Errorf("%q is not a kind of device (choose %s, %s or %s)", name, Ivshmem, Pmem, NVDIMM)
}

// FileType returns the type that a file made for t is seen to have. An NVDIMM's file is the
// same as virtio-pmem's.
func (t Type) FileType() Type {
	if t == NVDIMM {
		return Pmem
	}
	return t
}
