package device

import (
	"encoding/binary"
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

// isInterlock reports whether an ivshmem device of a guest with virtio-pmem is an interlock.
// It does not ask for the marker, which is missing if QEMU had to create the file, and cannot
// be read under lockdown. A device whose mode keeps this user out may still be a region.
func isInterlock(resource string) bool {
	info, err := os.Stat(resource)
	if err != nil || info.Size() != InterlockSize {
		return false
	}
	magic, err := copyMagic(resource)
	if err != nil {
		return !errors.Is(err, unix.EACCES) && !advice.Exhausted(err)
	}
	return !layout.IsRegion(magic)
}

// copyMagic has the kernel read a device's first word, by way of a pipe. A host unplugs an
// interlock without asking any process, and a load would then end an MPI rank with SIGBUS.
func copyMagic(resource string) (uint64, error) {
	f, err := Open(resource, false)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return 0, err
	}
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])
	var word [layout.WordSize]byte
	if _, err := unix.Write(pipe[1], f.mem[:len(word)]); err != nil {
		return 0, err
	}
	_, err = unix.Read(pipe[0], word[:])
	return binary.NativeEndian.Uint64(word[:]), err
}
