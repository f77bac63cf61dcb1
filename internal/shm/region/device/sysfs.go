package device

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/sys/memmap"
)

// A sysfs reads what the kernel says of devices. What cannot be read counts as empty,
// since most machines lack most of it. But it remembers why it could not look, so that
// a device is not reported missing for want of a descriptor or of a permission.
type sysfs struct {
	exhausted error // the first lack of descriptors or memory
	denied    error // the first lack of permission
}

func (s *sysfs) note(err error) {
	switch {
	case advice.Exhausted(err):
		s.exhausted = cmp.Or(s.exhausted, fmt.Errorf("cannot look for a region's device: %w", err))
	case errors.Is(err, fs.ErrPermission):
		s.denied = cmp.Or(s.denied, fmt.Errorf("cannot look for a region's device: %w", err))
	}
}

// attribute reads a file. It lets the kernel resolve "..".
func (s *sysfs) attribute(dir, name string) string {
	b, err := os.ReadFile(dir + "/" + name)
	s.note(err)
	return strings.TrimSpace(string(b))
}

func (s *sysfs) list(dir string) []os.DirEntry {
	entries, err := os.ReadDir(dir)
	s.note(err)
	return entries
}

// PCI device IDs, under Red Hat's vendor ID.
const (
	ivshmemID    = "0x1110"
	virtioPmemID = "0x105b"
)

func (s *sysfs) hasID(dir, id string) bool {
	return s.attribute(dir, "device") == id && s.attribute(dir, "vendor") == "0x1af4"
}

// pciDevicesOf lists the directories of one kind of device, in the order of their addresses.
func (s *sysfs) pciDevicesOf(dir, id string) (found []string) {
	for _, e := range s.list(dir) {
		if device := filepath.Join(dir, e.Name()); s.hasID(device, id) {
			found = append(found, device)
		}
	}
	return found
}

func hasDriver(resource string) bool {
	_, err := os.Lstat(filepath.Join(filepath.Dir(resource), "driver"))
	return err == nil
}

const devMemPath = "/dev/mem"

// mapCachedBAR maps an ivshmem device's resource2 from its address in /dev/mem, or returns
// nil. Linux maps the file itself uncached, but /dev/mem write-back, where the
// firmware allows that: above 4 GiB. Only root can do this.
//
// The caller keeps the file open for its locks, so processes see each other
// whichever way they have mapped it.
func mapCachedBAR(resource string, st *unix.Stat_t, flags, prot int) (mem []byte, address int64) {
	if runtime.GOARCH != "amd64" {
		return nil, 0 // /dev/mem is uncached too
	}
	var s sysfs
	address, high := s.highBAR(resource, st.Size)
	if !high || leaveToSysfs(st, s.attribute("/sys/devices/system/cpu", "modalias")) {
		return nil, 0
	}
	fd, err := unix.Open(devMemPath, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0
	}
	defer unix.Close(fd)
	mem, _ = memmap.Shared(fd, address, int(st.Size), prot) // nil if Linux refuses
	return mem, address
}

// leaveToSysfs is for the sake of other users: while the range is mapped
// write-back, Linux refuses to map the file. That matters on Intel, where KVM
// caches the file's mapping anyway. Elsewhere they lose only memory that is too slow.
func leaveToSysfs(resource *unix.Stat_t, cpu string) bool {
	shared := resource.Uid != 0 || resource.Mode&0o066 != 0
	return shared && strings.HasPrefix(cpu, "cpu:type:x86,ven0000")
}

// A bar is the place of an ivshmem device's memory among the guest's physical addresses.
type bar struct{ first, last, flags uint64 }

// assigned reports whether the kernel has found a place.
func (b bar) assigned() bool {
	const (
		isMemory   = 0x200
		unassigned = 0x30000000 // disabled or unset
	)
	return b.first != 0 && b.flags&(isMemory|unassigned) == isMemory
}

// barOf reports false unless resource is the path of an ivshmem device's resource2, which need not exist.
func (s *sysfs) barOf(resource string) (b bar, ok bool) {
	dir := filepath.Dir(resource)
	if filepath.Base(resource) != "resource2" || !s.hasID(dir, ivshmemID) {
		return bar{}, false
	}
	bars := strings.Split(s.attribute(dir, "resource"), "\n")
	if len(bars) < 3 {
		return bar{}, false
	}
	_, err := fmt.Sscanf(bars[2], "0x%x 0x%x 0x%x", &b.first, &b.last, &b.flags)
	return b, err == nil
}

// checkAddress returns an error if path names an ivshmem device whose memory has no address. Linux
// does not widen a bridge's window for a device that is plugged in later, and firmware leaves little room.
func checkAddress(path string) error {
	var s sysfs
	b, ok := s.barOf(path)
	if !ok || b.assigned() {
		return nil
	}
	return fmt.Errorf("ivshmem device %s has no address for its memory, as happens when it is hot-plugged into a PCI bus with too little room (restart the guest)",
		filepath.Base(filepath.Dir(path)))
}

// highBAR returns the physical address behind an ivshmem device's resource2, if
// that is certain, is above 4 GiB, and belongs to no driver.
func (s *sysfs) highBAR(resource string, size int64) (address int64, ok bool) {
	resource, err := filepath.EvalSymlinks(resource)
	if err != nil || hasDriver(resource) {
		return 0, false
	}
	b, ok := s.barOf(resource)
	address = int64(b.first)
	return address, ok && b.assigned() && address >= 4<<30 && int64(b.last)-address+1 == size
}
