package grant

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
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

// A file for virtio-pmem starts with a preamble, which Linux keeps out of the DAX
// device. Its second page is the info block that makes Linux create that device.
const (
	pmemPreamble = 2 << 20 // also the device's alignment
	minPmemSize  = 2 * pmemPreamble
	infoBlockAt  = PageSize
	infoBlockEnd = infoBlockAt + PageSize

	daxSignature = "NVDIMM_DAX_INFO\x00"
	// daxUUID is the same in every file. It is how guests and their udev rules tell
	// xensock's DAX devices from others without opening them.
	daxUUID = "xensock region 1"
)

// preamble is the part of the device's file that comes before the region.
func (d Device) preamble() int64 {
	if d == Pmem {
		return pmemPreamble
	}
	return 0
}

// infoBlock is Linux's nd_pfn_sb, version 1.4, for a file of size bytes.
func infoBlock(size int64) []byte {
	// In any other mode, each guest would keep its page structures in the file.
	const modeRAM = 1
	b, le := make([]byte, PageSize), binary.LittleEndian
	copy(b, daxSignature+daxUUID)
	le.PutUint16(b[52:], 1)
	le.PutUint16(b[54:], 4)
	le.PutUint64(b[56:], pmemPreamble)                         // where the data starts
	le.PutUint64(b[64:], uint64((size-pmemPreamble)/PageSize)) // its pages
	le.PutUint32(b[72:], modeRAM)
	le.PutUint32(b[84:], pmemPreamble) // alignment
	le.PutUint32(b[88:], PageSize)
	le.PutUint16(b[92:], 64) // the size of a page structure

	var sum, sumOfSums uint32
	for at := 0; at < len(b); at += 4 {
		sum += le.Uint32(b[at:])
		sumOfSums += sum
	}
	le.PutUint32(b[PageSize-8:], sum)
	le.PutUint32(b[PageSize-4:], sumOfSums)
	return b
}

func writeInfoBlock(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return openError(path, err)
	}
	defer file.Close()
	_, err = file.WriteAt(infoBlock(size), infoBlockAt)
	return allocationError(path, size, err)
}

// deviceOf says which device a plain file was made for.
func deviceOf(fd int) Device {
	var start [wordSize]byte
	var mark [len(daxSignature + daxUUID)]byte
	// What cannot be read stays zero, and the next read says why.
	_, _ = unix.Pread(fd, start[:], 0)
	if start != [wordSize]byte{} {
		return Ivshmem
	}
	_, _ = unix.Pread(fd, mark[:], infoBlockAt)
	if bytes.Equal(mark[:], []byte(daxSignature+daxUUID)) {
		return Pmem
	}
	return Ivshmem
}
