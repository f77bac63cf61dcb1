package virt

import (
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// QEMUInfo describes one emulator. Path is empty for libvirt's default.
type QEMUInfo struct {
	Path  string
	Lacks []grant.Device
}

// qemuInfos has libvirt judge a small domain with each device.
func (h *Host) qemuInfos(domains []DomainInfo) (infos []QEMUInfo) {
	var emulators []string
	for _, d := range domains {
		emulators = append(emulators, d.Emulator)
	}
	if len(emulators) == 0 {
		emulators = []string{""}
	}
	slices.Sort(emulators)
	for _, emulator := range slices.Compact(emulators) {
		info := QEMUInfo{Path: emulator}
		probe := &libvirtxml.Domain{
			Type: "qemu", Name: "xensock-probe", OS: &libvirtxml.DomainOS{Type: &libvirtxml.DomainOSType{Type: "hvm"}},
			Memory:        &libvirtxml.DomainMemory{Value: 32, Unit: "MiB"},
			MaximumMemory: &libvirtxml.DomainMaxMemory{Value: 64, Unit: "MiB", Slots: 1},
			CPU:           &libvirtxml.DomainCPU{Numa: &libvirtxml.DomainNuma{Cell: []libvirtxml.DomainCell{{CPUs: "0", Memory: 32, Unit: "MiB"}}}},
			Devices:       &libvirtxml.DomainDeviceList{Emulator: emulator, Shmems: []libvirtxml.DomainShmem{*Region{Path: "probe", Size: 1 << 20}.shmem()}},
		}
		if text, err := probe.Marshal(); err == nil {
			if _, err = h.rpc.ConnectDomainXMLToNative("qemu-argv", text, 0); err != nil && lacksDevice(err) {
				info.Lacks = append(info.Lacks, grant.Ivshmem)
			}
		}
		if h.probePmem(&domain{saved: probe}) != nil {
			info.Lacks = append(info.Lacks, grant.Pmem)
		}
		infos = append(infos, info)
	}
	return infos
}
