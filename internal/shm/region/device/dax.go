package device

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/daxinfo"
	"github.com/xensock/xensock/internal/sys/machine"
)

// isOurDAX reports whether a directory in sysfs is the DAX device of a file from
// Create. Any other may be real storage, and is never opened.
func (s *sysfs) isOurDAX(dir string) bool {
	// The UUID is the parent device's. A device of the class has one more directory in between.
	uuid := cmp.Or(s.attribute(dir, "../uuid"), s.attribute(dir, "../../uuid"))
	return uuid == machine.FormatUUID([16]byte([]byte(daxinfo.UUID)))
}

// daxDevices lists the nodes of our DAX devices, in the order of their PCI
// addresses: their numbers can change from boot to boot.
func (s *sysfs) daxDevices(dirs ...string) []string {
	var found []string
	for _, dir := range dirs {
		for _, e := range s.list(dir) {
			device, err := filepath.EvalSymlinks(filepath.Join(dir, e.Name()))
			if err == nil && s.isOurDAX(device) {
				found = append(found, device)
			}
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

// daxHardware returns the type of this machine's hardware for DAX devices, or "" if it has none.
func (d Finder) daxHardware(s *sysfs) Type {
	if len(s.pciDevicesOf(d.PCI, virtioPmemID)) > 0 {
		return Pmem
	}
	_, err := os.Stat(d.NFIT)
	if err == nil {
		return NVDIMM
	}
	return ""
}

// daxDrivers has the modules that make a DAX device of each type of hardware.
var daxDrivers = map[Type]struct {
	hardware string
	modules  []string
}{
	Pmem:   {"virtio-pmem", []string{"virtio_pmem", "nd_pmem", "dax_pmem", "device_dax"}},
	NVDIMM: {"NVDIMM", []string{"nfit", "nd_pmem", "dax_pmem", "device_dax"}},
}

// noDAXError explains why hardware has not become a DAX device of ours.
func (d Finder) noDAXError(hardware Type) error {
	driver := daxDrivers[hardware]
	missing := d.Modules.Missing(driver.modules...)
	err := fmt.Errorf("%w: this guest's %s has given no DAX device for xensock", shm.ErrAbsent, driver.hardware)
	if len(missing) == 0 {
		return fmt.Errorf("%w (make its file with xsctl region create --device %s, and run modprobe -a %s)", err, hardware, strings.Join(driver.modules, " "))
	}
	cure := "on Ubuntu, install linux-modules-extra-" + d.Modules.Release()
	if slices.Contains(missing, "virtio_pmem") {
		cure += "; on RHEL, attach with --device nvdimm"
	}
	return fmt.Errorf("%w, as its kernel lacks %s (%s)", err, strings.Join(missing, ", "), cure)
}
