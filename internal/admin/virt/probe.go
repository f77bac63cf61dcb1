package virt

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// QEMUInfo describes one emulator. Path is empty for libvirt's default.
type QEMUInfo struct {
	Path  string
	Lacks []grant.Device
}

// LacksFor returns the device that keeps this QEMU from giving a guest a region of one kind,
// or "" if it can.
func (q QEMUInfo) LacksFor(kind grant.Device) grant.Device {
	switch {
	case slices.Contains(q.Lacks, kind):
		return kind
	case kind == grant.Pmem && slices.Contains(q.Lacks, grant.Ivshmem): // for the interlock
		return grant.Ivshmem
	}
	return ""
}

// qemuInfos describes the domains' emulators.
func (h *Host) qemuInfos(domains []DomainInfo) (infos []QEMUInfo) {
	emulators := map[string]bool{}
	for _, d := range domains {
		emulators[d.Emulator] = true
	}
	if len(emulators) == 0 {
		emulators[""] = true
	}
	for _, emulator := range slices.Sorted(maps.Keys(emulators)) {
		infos = append(infos, h.qemuInfo(emulator))
	}
	return infos
}

// qemuInfo finds out which devices an emulator lacks, once for each connection.
func (h *Host) qemuInfo(emulator string) QEMUInfo {
	info, known := h.qemus[emulator]
	if known {
		return info
	}
	info = QEMUInfo{Path: emulator}
	for _, kind := range Devices {
		if h.lacks(emulator, kind) {
			info.Lacks = append(info.Lacks, kind)
		}
	}
	h.qemus[emulator] = info
	return info
}

// lacks shows libvirt a small domain with its own form of a device, since it does not check
// QEMU's arguments. Its other objections are about that made-up domain, and do not count.
func (h *Host) lacks(emulator string, kind grant.Device) bool {
	devices := &libvirtxml.DomainDeviceList{Emulator: emulator}
	if isMemory(kind) {
		devices.Memorydevs = []libvirtxml.DomainMemorydev{{
			Model: Models[kind], Access: "shared",
			Source: &libvirtxml.DomainMemorydevSource{Path: shmDir},
			Target: &libvirtxml.DomainMemorydevTarget{Size: &libvirtxml.DomainMemorydevTargetSize{Value: 2, Unit: "MiB"}},
		}}
		if kind == grant.NVDIMM { // libvirt requires a node for it, and forbids one for virtio-pmem
			devices.Memorydevs[0].Target.Node = new(libvirtxml.DomainMemorydevTargetNode)
		}
	} else {
		devices.Shmems = []libvirtxml.DomainShmem{*peerShmem("probe", 1<<20)}
	}
	probe := libvirtxml.Domain{
		Type: "qemu", Name: "xensock-probe", OS: &libvirtxml.DomainOS{Type: &libvirtxml.DomainOSType{Type: "hvm"}},
		Memory:        &libvirtxml.DomainMemory{Value: 32, Unit: "MiB"},
		MaximumMemory: &libvirtxml.DomainMaxMemory{Value: 64, Unit: "MiB", Slots: 1},
		CPU:           &libvirtxml.DomainCPU{Numa: &libvirtxml.DomainNuma{Cell: []libvirtxml.DomainCell{{CPUs: "0", Memory: 32, Unit: "MiB"}}}},
		Devices:       devices,
	}
	text, err := probe.Marshal()
	if err == nil {
		_, err = h.rpc.ConnectDomainXMLToNative("qemu-argv", text, 0)
	}
	return err != nil && strings.Contains(err.Error(), "supported by this QEMU")
}

// supports refuses a device that an emulator lacks. who is the guest that it is for.
func (h *Host) supports(emulator string, kind grant.Device, who string) error {
	qemu := h.qemuInfo(emulator)
	missing := qemu.LacksFor(kind)
	if missing == "" {
		return nil
	}
	cure := "install a build that has it"
	for _, other := range Devices {
		if qemu.LacksFor(other) == "" {
			cure += ", or use a group made with --device " + string(other)
			break
		}
	}
	return fmt.Errorf("the QEMU of %s, %s, has no %s device (%s)", who, cmp.Or(emulator, "libvirt's default"), Models[missing], cure)
}
