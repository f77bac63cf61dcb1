package device

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
	"github.com/xensock/xensock/internal/sys/kmod"
)

// A Finder looks for devices in sysfs.
type Finder struct {
	PCI, DAX string    // the directories of those buses' devices
	DAXClass string    // where dax_pmem_compat puts DAX devices instead, up to Linux 5.16
	NFIT     string    // the ACPI table that a machine with an NVDIMM has
	Modules  kmod.Tree // for advice
}

// System finds the devices of this machine.
var System = Finder{
	PCI:      "/sys/bus/pci/devices",
	DAX:      "/sys/bus/dax/devices",
	DAXClass: "/sys/class/dax",
	NFIT:     "/sys/firmware/acpi/tables/NFIT",
	Modules:  kmod.Running(),
}

// unpluggedMark is the file that dist/60-xensock.rules creates when an ivshmem device is removed.
const unpluggedMark = "/run/xensock-unplugged"

// WasUnplugged reports whether this guest is known to have lost an ivshmem device since it
// booted. A drain from the host leaves no other trace in the guest.
func WasUnplugged() bool {
	_, err := os.Stat(unpluggedMark)
	return err == nil
}

// List returns the devices that may hold a region, and writes to none of them. It puts
// DAX first, since that is always cached. If there are none, the error says why.
func (d Finder) List() ([]string, error) {
	var s sysfs
	found := s.daxDevices(d.DAX, d.DAXClass)
	hardware := d.daxHardware(&s)
	for _, dir := range s.pciDevicesOf(d.PCI, ivshmemID) {
		resource := filepath.Join(dir, "resource2")
		if hardware == "" || !isInterlock(resource) {
			found = append(found, resource)
		}
	}
	switch {
	case s.exhausted != nil:
		return nil, s.exhausted
	case len(found) > 0:
		return found, nil
	case s.denied != nil:
		return nil, fmt.Errorf("%w: %w", shm.ErrAbsent, s.denied)
	case hardware != "":
		return nil, d.noDAXError(hardware)
	}
	return nil, fmt.Errorf("%w: this machine has no ivshmem device, PCI 1af4:1110 (add an ivshmem-plain, virtio-pmem or nvdimm device, name a region file, or end a drain with xsctl resume)", shm.ErrAbsent)
}

// Find opens path, or the best device if path is empty. What it returns is blank
// or a region. It writes nothing.
func (d Finder) Find(path string, writable bool) (*File, error) {
	if path != "" {
		f, _, err := Probe(path, writable)
		return f, err
	}
	devices, err := d.List()
	if err != nil {
		return nil, err
	}
	var failure error
	for _, path := range regionsFirst(devices) {
		f, blank, err := Probe(path, writable)
		if blank && hasDriver(path) {
			err = errors.Join(shm.Explain(layout.ErrForeign, "region %s belongs to a kernel driver, and was left alone (unbind the driver, or add a device for xensock)", path), f.Close())
		}
		if err == nil {
			return f, nil
		}
		// An error about a device that may be ours matters more than one about a foreign device.
		if failure == nil || errors.Is(failure, layout.ErrForeign) {
			failure = err
		}
	}
	if errors.Is(failure, layout.ErrForeign) {
		failure = fmt.Errorf("%w: %w", shm.ErrAbsent, failure)
	}
	return nil, failure
}

// Probe is Open for a file that must be blank or a region, and reports which.
func Probe(path string, writable bool) (f *File, blank bool, err error) {
	if f, err = Open(path, writable); err != nil {
		return nil, false, err
	}
	err = f.Guard(func() (err error) {
		blank, err = f.Blank()
		return err
	})
	// A DAX device's file was made with a region in it. If that is gone, processes that had
	// it open may still be writing: they would damage a new one, and their data is not foreign.
	if f.Mapping == shm.MappedDAX && ((blank && err == nil) || errors.Is(err, layout.ErrForeign)) {
		err = shm.Explain(shm.ErrLost, "region %s has no header, so this guest was migrated without a drain (run xsctl resume DOMAIN on its host, then shut it down and start it)", path)
	}
	if err != nil {
		return nil, false, errors.Join(err, f.Close())
	}
	return f, blank, nil
}

// regionsFirst moves the devices that have the magic to the front, so that no
// other is read in full when one of them will do.
func regionsFirst(devices []string) []string {
	if len(devices) == 1 {
		return devices
	}
	var regions, others []string
	for _, path := range devices {
		if HasMagic(path) {
			regions = append(regions, path)
		} else {
			others = append(others, path)
		}
	}
	return append(regions, others...)
}

// HasMagic reports whether path can be read, and starts as a region of any version does.
func HasMagic(path string) bool {
	magic, err := readMagic(path)
	return err == nil && layout.IsRegion(magic)
}

func readMagic(path string) (uint64, error) {
	f, err := Open(path, false)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.Peek()
}
