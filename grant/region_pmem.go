package grant

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/daxinfo"
)

// A Device is the kind of virtual hardware that gives a guest a region.
type Device string

// The devices. A region file is made for one of them, and does not fit the other.
const (
	Ivshmem Device = "ivshmem" // QEMU's ivshmem-plain
	Pmem    Device = "pmem"    // QEMU's virtio-pmem-pci, as device DAX
)

// ParseDevice returns the device of that name.
func ParseDevice(name string) (Device, error) {
	if d := Device(name); d == Ivshmem || d == Pmem {
		return d, nil
	}
	return "", fmt.Errorf("%q is not a kind of device (choose %s or %s)", name, Ivshmem, Pmem)
}

// preamble is the part of the device's file that comes before the region.
func (d Device) preamble() int64 {
	if d == Pmem {
		return daxinfo.Preamble
	}
	return 0
}

func writeInfoBlock(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return openError(path, err)
	}
	defer file.Close()
	_, err = file.WriteAt(daxinfo.Block(size), daxinfo.At)
	return allocationError(path, size, err)
}

// deviceOf says which device a plain file was made for.
func deviceOf(fd int) Device {
	var start [wordSize]byte
	var mark [len(daxinfo.Mark)]byte
	// What cannot be read stays zero, and the next read says why.
	_, _ = unix.Pread(fd, start[:], 0)
	if start != [wordSize]byte{} {
		return Ivshmem
	}
	_, _ = unix.Pread(fd, mark[:], daxinfo.At)
	if string(mark[:]) == daxinfo.Mark {
		return Pmem
	}
	return Ivshmem
}
