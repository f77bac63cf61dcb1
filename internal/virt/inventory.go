package virt

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// An Inventory is what libvirt says, for the commands that only look.
type Inventory struct {
	Domains []DomainInfo // by name
	QEMUs   []QEMUInfo   // only if they were asked for
}

// DomainInfo describes one domain. Regions go by their paths.
type DomainInfo struct {
	Name  string
	UUID  [16]byte
	State State
	// Drained is set from xsctl drain until xsctl resume, on whichever host.
	Drained bool
	// Live are the running guest's regions, and Config those of its next boot.
	Live, Config []string
	// Copied are the ones that a migration would write over the destination's file.
	Copied   []string
	Emulator string
	User     Owner // of its QEMU
	KVM      bool
	OneCPU   bool // and no room for a second
}

// A State says whether a domain's CPUs run.
type State string

// The states.
const (
	StateRunning State = "running"
	StatePaused  State = "paused"
	StateSaved   State = "saved"
	StateOff     State = "off"
)

// QEMUInfo describes one emulator. Path is empty for libvirt's default.
type QEMUInfo struct {
	Path  string
	Lacks []grant.Device
}

// Regions returns both Live and Config.
func (d DomainInfo) Regions() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(d.Live, d.Config))))
}

// Uncached reports whether a domain would probably map this kind of device uncached.
func (d DomainInfo) Uncached(device grant.Device) bool {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // without it, assume the worst
	return device == grant.Ivshmem && cachedDevice(cpuinfo, d.KVM) != device
}

// CanOpen reports whether a file's owner and mode admit a domain's QEMU, leaving
// supplementary groups aside.
func (d DomainInfo) CanOpen(owner Owner, mode Mode) bool {
	return Region{Owner: owner, Mode: mode}.opensTo(d.User)
}

// RestoredAtBoot reports whether systemd will restore the regions of SystemStore.
func RestoredAtBoot() bool {
	_, err := os.Stat("/etc/systemd/system/multi-user.target.wants/xensock-regions.service")
	return err == nil
}

// Model returns QEMU's name for a kind of device.
func Model(device grant.Device) string { return models[device] }

// Inventory connects and asks, until ctx ends. A shared-memory device counts as
// a region if xsctl named its file, or if it is among the paths given.
func (a Address) Inventory(ctx context.Context, paths []string, withQEMUs bool) (inv Inventory, err error) {
	h, err := a.dial()
	if err != nil {
		return inv, err
	}
	defer h.Close()
	defer context.AfterFunc(ctx, h.Close)()
	if err = h.greet(a.uri); err == nil {
		inv.Domains, err = h.domainInfos(paths)
	}
	if err == nil && withQEMUs {
		inv.QEMUs = h.qemuInfos(inv.Domains)
	}
	if ctx.Err() != nil {
		return Inventory{}, fmt.Errorf("libvirt has not answered: %w (see its log, or restart it)", context.Cause(ctx))
	}
	return inv, err
}

func (h *Host) domainInfos(paths []string) (infos []DomainInfo, err error) {
	refs, err := h.list()
	if err != nil {
		return nil, fmt.Errorf("listing libvirt's domains: %w", err)
	}
	for _, ref := range refs {
		d, err := h.describe(ref)
		if libvirt.IsNotFound(err) || err == nil && len(d.definitions()) == 0 {
			continue // it has just gone
		} else if err != nil {
			return nil, fmt.Errorf("reading %s: %w", ref.Name, err)
		}
		info := d.info(paths)
		if len(info.Regions()) > 0 {
			if info.User, err = h.qemuUser(d.definitions()[0]); err != nil {
				return nil, fmt.Errorf("reading %s: %w", ref.Name, err)
			}
		}
		infos = append(infos, info)
	}
	slices.SortFunc(infos, func(a, b DomainInfo) int { return strings.Compare(a.Name, b.Name) })
	return infos, nil
}

func (d *domain) info(paths []string) DomainInfo {
	def := d.definitions()[0]
	info := DomainInfo{
		Name: d.ref.Name, UUID: d.ref.UUID, State: StateOff, Drained: len(d.drainedOf()) > 0, Emulator: def.Devices.Emulator,
		KVM: def.Type == "kvm", OneCPU: def.VCPU == nil || def.VCPU.Value == 1,
	}
	switch {
	case d.paused:
		info.State = StatePaused
	case d.live != nil:
		info.State = StateRunning
	case d.image != nil:
		info.State = StateSaved
	}
	regionsOf := func(def *libvirtxml.Domain) (found []string) {
		if def == nil {
			return nil
		}
		for _, dev := range pmemsOf(def) {
			found = append(found, dev.path)
		}
		for _, s := range def.Devices.Shmems {
			path := filepath.Join(shmDir, s.Name)
			if found = append(found, path); s.Role == "master" {
				info.Copied = append(info.Copied, path)
			}
		}
		return slices.DeleteFunc(found, func(path string) bool { return groupOf(path) == "" && !slices.Contains(paths, path) })
	}
	info.Live, info.Config = regionsOf(d.live), regionsOf(d.saved)
	return info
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
