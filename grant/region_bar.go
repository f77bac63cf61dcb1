package grant

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// mapCachedBAR maps an ivshmem device's resource2 through /dev/mem, or returns
// nil. Linux maps the file itself uncached, but /dev/mem write-back, where the
// firmware allows that: above 4 GiB. Only root can do this.
//
// The caller keeps the file open for its locks, so processes see each other
// whichever way they have mapped it.
func mapCachedBAR(resource string, st *unix.Stat_t, flags, prot int) []byte {
	if runtime.GOARCH != "amd64" {
		return nil // /dev/mem is uncached too
	}
	var s sysfs
	address, high := s.highBAR(resource, st.Size)
	if !high || leaveToSysfs(st, s.attribute("/sys/devices/system/cpu", "modalias")) {
		return nil
	}
	fd, err := unix.Open("/dev/mem", flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	mem, err := mapSharedAt(fd, address, int(st.Size), prot)
	if err != nil {
		return nil
	}
	return mem
}

// leaveToSysfs is for the sake of other users: while the range is mapped
// write-back, Linux refuses to map the file. That matters on Intel, where KVM
// caches the file's mapping anyway. Elsewhere they lose only memory that is too slow.
func leaveToSysfs(resource *unix.Stat_t, cpu string) bool {
	shared := resource.Uid != 0 || resource.Mode&0o066 != 0
	return shared && strings.HasPrefix(cpu, "cpu:type:x86,ven0000")
}

// highBAR returns the physical address behind an ivshmem device's resource2, if
// that is certain, is above 4 GiB, and belongs to no driver.
func (s *sysfs) highBAR(resource string, size int64) (address int64, ok bool) {
	const (
		isMemory   = 0x200
		unassigned = 0x30000000 // disabled or unset
	)
	resource, err := filepath.EvalSymlinks(resource)
	if err != nil {
		return 0, false
	}
	dir := filepath.Dir(resource)
	bars := strings.Split(s.attribute(dir, "resource"), "\n")
	if filepath.Base(resource) != "resource2" || len(bars) < 3 || !s.hasID(dir, ivshmemID) || hasDriver(resource) {
		return 0, false
	}
	var last, flags int64
	_, err = fmt.Sscanf(bars[2], "0x%x 0x%x 0x%x", &address, &last, &flags)
	return address, err == nil && address >= 4<<30 && last-address+1 == size && flags&(isMemory|unassigned) == isMemory
}
