// Package daxinfo makes the info block with which Linux presents a virtio-pmem
// device as device DAX. It is part of the format of a region's file.
package daxinfo

import "encoding/binary"

const (
	// Preamble is the start of the file, which Linux keeps out of the DAX device.
	// It is also the device's alignment.
	Preamble = 2 << 20
	// MinSize is that of the smallest file.
	MinSize = 2 * Preamble
	// At and End place the block in the file.
	At, End = pageSize, 2 * pageSize

	// UUID is the same in every file. It is how guests and their udev rules tell
	// xensock's DAX devices from others without opening them.
	UUID = "xensock region 1"
	// Mark is how the block starts.
	Mark = "NVDIMM_DAX_INFO\x00" + UUID

	pageSize = 4096
)

// Block is Linux's nd_pfn_sb, version 1.4, for a file of size bytes.
func Block(size int64) []byte {
	// In any other mode, each guest would keep its page structures in the file.
	const modeRAM = 1
	le := binary.LittleEndian
	b := make([]byte, pageSize)
	copy(b, Mark)
	le.PutUint16(b[52:], 1)
	le.PutUint16(b[54:], 4)
	le.PutUint64(b[56:], Preamble)                         // where the data starts
	le.PutUint64(b[64:], uint64((size-Preamble)/pageSize)) // its pages
	le.PutUint32(b[72:], modeRAM)
	le.PutUint32(b[84:], Preamble) // alignment
	le.PutUint32(b[88:], pageSize)
	le.PutUint16(b[92:], 64) // the size of a page structure

	var sum, sumOfSums uint32
	for at := 0; at < len(b); at += 4 {
		sum += le.Uint32(b[at:])
		sumOfSums += sum
	}
	le.PutUint32(b[pageSize-8:], sum)
	le.PutUint32(b[pageSize-4:], sumOfSums)
	return b
}
