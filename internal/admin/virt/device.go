package virt

import (
	"fmt"
	"path/filepath"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// A device is a shared-memory device in a domain's definition.
type device struct {
	kind  grant.Device
	path  string
	size  int64
	shmem *libvirtxml.DomainShmem // of ivshmem
	alias string                  // of ivshmem in a running guest
}

// Devices are the kinds of device, the most convenient first.
var Devices = []grant.Device{grant.Ivshmem, grant.Pmem, grant.NVDIMM}

// Models has the name that QEMU and libvirt give each kind of device.
var Models = map[grant.Device]string{grant.Ivshmem: "ivshmem-plain", grant.Pmem: "virtio-pmem", grant.NVDIMM: "nvdimm"}

func (r Region) shmem() *libvirtxml.DomainShmem { return peerShmem(r.Path, r.Size) }

func peerShmem(path string, size int64) *libvirtxml.DomainShmem {
	// With the role "master", a migration would copy the memory over the destination's file.
	return &libvirtxml.DomainShmem{
		Name: filepath.Base(path), Role: "peer",
		Model: &libvirtxml.DomainShmemModel{Type: Models[grant.Ivshmem]},
		Size:  &libvirtxml.DomainShmemSize{Value: uint(size >> 20), Unit: "M"},
	}
}

// QEMUArgs returns the arguments that add the device, and what keeps a memory device from being
// migrated.
func (r Region) QEMUArgs() []string {
	switch r.Device {
	case grant.Pmem:
		return append(r.deviceArgs(), r.interlockArgs()...)
	case grant.NVDIMM:
		return slices.Concat(enableNVDIMM, r.deviceArgs(), []string{"-blockdev", r.blocker()})
	default:
		return r.deviceArgs()
	}
}

func (r Region) deviceArgs() []string {
	id := "xensock-" + r.Group
	model := Models[r.Device]
	if r.Device == grant.Pmem {
		model += "-pci"
	}
	return []string{
		"-object", backendOf(id, r.Path, r.Size),
		"-device", fmt.Sprintf("%s,memdev=%s", model, id),
	}
}

func backendOf(id, path string, size int64) string {
	return fmt.Sprintf("memory-backend-file,id=%s,mem-path=%s,size=%dM,share=on", id, path, size>>20)
}

// devicesOf returns a group's devices, whichever host named them. def may be nil.
func devicesOf(def *libvirtxml.Domain, group string) []device {
	return slices.DeleteFunc(allDevicesOf(def), func(d device) bool { return groupOf(d.path) != group })
}

// allDevicesOf returns the devices whose files xsctl has named.
func allDevicesOf(def *libvirtxml.Domain) []device {
	return slices.DeleteFunc(sharedMemoryOf(def), func(d device) bool { return groupOf(d.path) == "" })
}

// sharedMemoryOf returns all shared-memory devices, also other programs' and those added by
// hand.
func sharedMemoryOf(def *libvirtxml.Domain) []device {
	if def == nil {
		return nil
	}
	found := memoryDevicesIn(argsOf(def))
	for _, s := range def.Devices.Shmems {
		dev := device{kind: grant.Ivshmem, path: filepath.Join(shmDir, s.Name), shmem: &s}
		if s.Size != nil {
			dev.size = int64(s.Size.Value) << 20 // libvirt prints it in MiB
		}
		if s.Alias != nil {
			dev.alias = s.Alias.Name
		}
		found = append(found, dev)
	}
	return found
}

func hasDevice(def *libvirtxml.Domain, path string) bool {
	return slices.ContainsFunc(devicesOf(def, groupOf(path)), func(d device) bool { return d.path == path })
}

// isIn reports whether a running guest still has this very ivshmem device. It may have several
// interlocks with one file, which only their aliases tell apart.
func (dev device) isIn(live *libvirtxml.Domain) bool {
	return slices.ContainsFunc(sharedMemoryOf(live), func(d device) bool { return d.path == dev.path && d.alias == dev.alias })
}
