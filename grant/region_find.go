package grant

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const (
	pciDevices = "/sys/bus/pci/devices"
	daxBus     = "/sys/bus/dax/devices"
)

// devices puts DAX first, since that is always cached. If there are none, the error says why.
func (g *guest) devices() ([]string, error) {
	var s sysfs
	found := append(s.daxDevices(g.daxDevices), s.ivshmemDevices(g.pciDevices)...)
	barePmem := len(found) == 0 && len(s.pciDevicesOf(g.pciDevices, virtioPmemID)) > 0
	switch {
	case s.exhausted != nil:
		return nil, s.exhausted
	case len(found) > 0:
		return found, nil
	case s.denied != nil:
		return nil, fmt.Errorf("%w: %w", ErrAbsent, s.denied)
	case barePmem:
		return nil, fmt.Errorf("%w: this guest's virtio-pmem has given no DAX device for xensock (make its file with xsctl region create --device pmem, and load the modules virtio_pmem, nd_pmem, dax_pmem and device_dax)", ErrAbsent)
	}
	return nil, fmt.Errorf("%w: this machine has no ivshmem device, PCI 1af4:1110 (add an ivshmem-plain device or a virtio-pmem one to the guest, or name a region file)", ErrAbsent)
}

// findRegion opens path, or the best device if path is empty, and
// reports whether it is blank. It writes nothing.
func (g *guest) findRegion(path string, writable bool) (f *regionFile, blank bool, err error) {
	if path != "" {
		return probeRegion(path, writable)
	}
	devices, err := g.devices()
	if err != nil {
		return nil, false, err
	}
	var failure error
	for _, path := range regionsFirst(devices) {
		f, blank, err := probeRegion(path, writable)
		if blank && hasDriver(path) {
			err = errors.Join(explain(errForeign, "region %s belongs to a kernel driver, and was left alone (unbind the driver, or add a device for xensock)", path), f.close())
		}
		if err == nil {
			return f, blank, nil
		}
		// What stands between us and a device that may be ours matters more.
		if failure == nil || errors.Is(failure, errForeign) {
			failure = err
		}
	}
	if errors.Is(failure, errForeign) {
		failure = fmt.Errorf("%w: %w", ErrAbsent, failure)
	}
	return nil, false, failure
}

func probeRegion(path string, writable bool) (f *regionFile, blank bool, err error) {
	if f, err = openRegionFile(path, writable); err != nil {
		return nil, false, err
	}
	err = f.guard(func() (err error) {
		blank, err = f.blank()
		return err
	})
	// Its file was made with a region in it. Processes that had that open may still
	// be writing, and would damage a new one. What they wrote is no other program's.
	if f.mapping == MappedDAX && (blank && err == nil || errors.Is(err, errForeign)) {
		err = explain(ErrLost, "region %s has no header, so this guest was migrated without a drain (run xsctl resume DOMAIN on its host, then shut it down and start it)", path)
	}
	if err != nil {
		return nil, false, errors.Join(err, f.close())
	}
	return f, blank, nil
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

// ivshmemDevices lists the devices' memory files.
func (s *sysfs) ivshmemDevices(dir string) []string {
	found := s.pciDevicesOf(dir, ivshmemID)
	for i := range found {
		found[i] = filepath.Join(found[i], "resource2")
	}
	return found
}

func hasDriver(resource string) bool {
	_, err := os.Lstat(filepath.Join(filepath.Dir(resource), "driver"))
	return err == nil
}

// regionsFirst moves the devices that have the magic to the front, so that no
// other is read in full when one of them will do.
func regionsFirst(devices []string) []string {
	if len(devices) == 1 {
		return devices
	}
	var regions, others []string
	for _, path := range devices {
		if hasMagic(path) {
			regions = append(regions, path)
		} else {
			others = append(others, path)
		}
	}
	return slices.Concat(regions, others)
}

func hasMagic(path string) bool {
	f, err := openRegionFile(path, false)
	if err != nil {
		return false
	}
	defer f.close()
	var magic uint64
	err = f.guard(func() (err error) {
		magic, err = f.peek()
		return err
	})
	return err == nil && isRegion(magic)
}
