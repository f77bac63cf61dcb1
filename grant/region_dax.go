package grant

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/daxinfo"
	"github.com/xensock/xensock/internal/sys/machine"
)

// isOurDAX reports whether a directory in sysfs is the DAX device of a file from
// CreateRegionFor. Any other may be real storage, and is never opened.
func (s *sysfs) isOurDAX(dir string) bool {
	return s.attribute(dir, "../uuid") == machine.FormatUUID([16]byte([]byte(daxinfo.UUID)))
}

// daxDevices lists the nodes of our DAX devices, in the order of their PCI
// addresses: their numbers can change from boot to boot.
func (s *sysfs) daxDevices(dir string) []string {
	var found []string
	for _, e := range s.list(dir) {
		if device, err := filepath.EvalSymlinks(filepath.Join(dir, e.Name())); err == nil && s.isOurDAX(device) {
			found = append(found, device)
		}
	}
	slices.Sort(found)
	for i, device := range found {
		found[i] = "/dev/" + filepath.Base(device)
	}
	return found
}

// daxSize returns the size of a device node, or an error unless it is one of our DAX devices.
func daxSize(path string, st *unix.Stat_t) (int64, error) {
	var s sysfs
	dir := fmt.Sprintf("/sys/dev/char/%d:%d", unix.Major(st.Rdev), unix.Minor(st.Rdev))
	if st.Mode&unix.S_IFMT == unix.S_IFCHR && s.isOurDAX(dir) {
		if size, err := strconv.ParseInt(s.attribute(dir, "size"), 10, 64); err == nil {
			return size, nil
		}
	}
	if err := cmp.Or(s.exhausted, s.denied); err != nil {
		return 0, fmt.Errorf("cannot open region %s: %w", path, err)
	}
	return 0, fmt.Errorf("region %s is not a plain file (name a region file, an ivshmem device's resource2 in sysfs, or the DAX device of a file from xsctl region create --device pmem)", path)
}
