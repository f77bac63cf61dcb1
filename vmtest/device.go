package vmtest

import "fmt"

// MemoryDevice is the virtual hardware that gives a QEMU guest its region.
type MemoryDevice uint8

// The devices.
const (
	Ivshmem MemoryDevice = iota // ivshmem-plain
	Pmem                        // virtio-pmem-pci, which the guest presents as device DAX
)

func (d MemoryDevice) String() string {
	switch d {
	case Ivshmem:
		return "ivshmem"
	case Pmem:
		return "pmem"
	}
	return fmt.Sprintf("MemoryDevice(%d)", uint8(d))
}

// ParseMemoryDevice is the inverse of String.
func ParseMemoryDevice(name string) (MemoryDevice, error) {
	for d := range Pmem + 1 {
		if d.String() == name {
			return d, nil
		}
	}
	return Ivshmem, fmt.Errorf("unknown memory device %q: use ivshmem or pmem", name)
}
