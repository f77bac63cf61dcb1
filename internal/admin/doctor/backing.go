package doctor

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/shm/region"
)

// copyOnWrite names the file systems on which a write may need room that was not reserved.
var copyOnWrite = map[uint32]string{unix.BTRFS_SUPER_MAGIC: "Btrfs", unix.BCACHEFS_SUPER_MAGIC: "bcachefs", 0x2fc12fc1: "ZFS"}

// backing checks that a full file system cannot harm the users of a region's file.
func (e checker) backing(r inventory.Region) {
	if r.Memory.Mapping != grant.MappedFile {
		return
	}
	var file unix.Stat_t
	var system unix.Statfs_t
	if unix.Stat(r.Path, &file) != nil || unix.Statfs(r.Path, &system) != nil {
		return // It has just gone.
	}
	const blockSize = 512
	holes := file.Size - file.Blocks*blockSize
	name, unreserved := copyOnWrite[uint32(system.Type)]
	switch {
	case unreserved:
		e.add(Warning, "backing", fmt.Sprintf("%s cannot reserve room for rewrites, so the region's users die if it fills up", name), "put the region on tmpfs, as in /dev/shm")
	case holes > 0:
		e.add(Warning, "backing", fmt.Sprintf("%s of its file are not allocated, so a guest's QEMU dies if the file system fills up", bytesize.Format(holes)),
			fmt.Sprintf("run xsctl region create %s --size %d --device %s, which keeps its contents", r.Path, file.Size, r.Device))
	default:
		e.ok("backing", "all of its file is allocated")
	}
}

// atomics checks that this guest may write to the region.
func (e checker) atomics(r inventory.Region) {
	if err := region.CheckAtomics(r.Memory.Mapping); err != nil {
		e.failed(Broken, "CPUs", err)
	}
}
