package grant

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/daxinfo"
	"github.com/xensock/xensock/internal/machine"
)

// attribute reads a file in sysfs, or gives "". It lets the kernel resolve "..".
func attribute(dir, name string) string {
	b, _ := os.ReadFile(dir + "/" + name)
	return strings.TrimSpace(string(b))
}

// isOurDAX reports whether a directory in sysfs is the DAX device of a file from
// CreateRegionFor. Any other may be real storage, and is never opened.
func isOurDAX(dir string) bool {
	return attribute(dir, "../uuid") == machine.FormatUUID([16]byte([]byte(daxinfo.UUID)))
}

// daxDevices lists the nodes of our DAX devices, in the order of their PCI
// addresses: their numbers can change from boot to boot.
func daxDevices(dir string) []string {
	entries, _ := os.ReadDir(dir) // absent in a kernel without DAX
	var found []string
	for _, e := range entries {
		if device, err := filepath.EvalSymlinks(filepath.Join(dir, e.Name())); err == nil && isOurDAX(device) {
			found = append(found, device)
		}
	}
	slices.Sort(found)
	for i, device := range found {
		found[i] = "/dev/" + filepath.Base(device)
	}
	return found
}

// daxSize returns the size of a device node, if it is one of our DAX devices.
func daxSize(st *unix.Stat_t) (size int64, ours bool) {
	dir := fmt.Sprintf("/sys/dev/char/%d:%d", unix.Major(st.Rdev), unix.Minor(st.Rdev))
	if st.Mode&unix.S_IFMT != unix.S_IFCHR || !isOurDAX(dir) {
		return 0, false
	}
	size, err := strconv.ParseInt(attribute(dir, "size"), 10, 64)
	return size, err == nil
}
