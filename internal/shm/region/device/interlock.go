package device

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// An interlock is a small ivshmem device that a host adds beside a virtio-pmem region, because
// QEMU refuses to migrate or save a guest that has one. The guest has no use for it.
const (
	// InterlockSize is the least that libvirt allows.
	InterlockSize = 1 << 20
	// InterlockMarker starts an interlock's memory, so that nobody takes it for a blank region.
	// It must not start as a region does.
	InterlockMarker = "xsctl interlock\n"
)

// isInterlock reports whether an ivshmem device of a guest with virtio-pmem or an NVDIMM is an interlock.
// It does not ask for the marker, which is missing if QEMU had to create the file, and cannot
// be read under lockdown. A device whose mode keeps this user out may still be a region.
func isInterlock(resource string) bool {
	info, err := os.Stat(resource)
	if err != nil || info.Size() != InterlockSize {
		return false
	}
	magic, err := readMagic(resource)
	if err != nil {
		return !errors.Is(err, unix.EACCES) && !advice.Exhausted(err)
	}
	return !layout.IsRegion(magic)
}
