package virt

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"regexp"
)

// A migration copies an NVDIMM's contents, and so would overwrite the destination's region,
// even after a drain. A guest with one must therefore stay on its host, and the builds of QEMU
// that call for NVDIMM have no ivshmem to serve as an interlock. But QEMU also refuses to
// migrate, save or snapshot a guest while it has an image in the VHD format open. So each NVDIMM
// comes with a blocker: a tiny image of that kind, which no device shows to the guest. Its file
// takes the place of the interlock's.

// enableNVDIMM may be given more than once, so each group brings its own.
var enableNVDIMM = []string{"-machine", "nvdimm=on"}

var blockerArg = regexp.MustCompile(`^driver=vpc,node-name=xensock-[^,]+,read-only=on,file\.driver=file,file\.filename=([^,]+)$`)

// blocker returns the value for QEMU's -blockdev.
func (r Region) blocker() string {
	const longestName = 31
	return fmt.Sprintf("driver=vpc,node-name=%.*s,read-only=on,file.driver=file,file.filename=%s",
		longestName, filepath.Base(r.Path), r.InterlockPath())
}

func isBlockerOf(arg, group string) bool {
	m := blockerArg.FindStringSubmatch(arg)
	return m != nil && groupOf(guardedBy(m[1])) == group
}

// blockerImage returns a VHD image of the fixed kind: one sector of zeros, and the footer.
func blockerImage() []byte {
	const (
		sector        = 512
		versionAt     = 12
		dataOffsetAt  = 16
		formerSizeAt  = 40
		sizeAt        = 48
		geometryAt    = 56
		kindAt        = 60
		checksumAt    = 64
		version       = 0x0001_0000
		oneSectorDisk = 0x0001_01_01 // cylinders, heads, sectors
		fixedKind     = 2
	)
	image := make([]byte, 2*sector)
	footer := image[sector:]
	copy(footer, "conectix")
	binary.BigEndian.PutUint32(footer[versionAt:], version)
	binary.BigEndian.PutUint64(footer[dataOffsetAt:], ^uint64(0))
	binary.BigEndian.PutUint64(footer[formerSizeAt:], sector)
	binary.BigEndian.PutUint64(footer[sizeAt:], sector)
	binary.BigEndian.PutUint32(footer[geometryAt:], oneSectorDisk)
	binary.BigEndian.PutUint32(footer[kindAt:], fixedKind)
	var sum uint32
	for _, b := range footer {
		sum += uint32(b)
	}
	binary.BigEndian.PutUint32(footer[checksumAt:], ^sum)
	return image
}
