package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/sys/machine"
)

// An Inventory is what libvirt says, for the commands that only look.
type Inventory struct {
	Domains []DomainInfo // by name
	QEMUs   []QEMUInfo   // only if they were asked for
	Access  Access       // likewise
}

// DomainInfo describes one domain. It names regions by their paths.
type DomainInfo struct {
	Name  string
	UUID  [16]byte
	State State
	// Drained is set from xsctl drain until xsctl resume, on whichever host.
	Drained bool
	// Live are the running guest's regions, and Config those of its next boot.
	Live, Config []string
	// Copied are the ones that a migration would write over the destination's file.
	Copied []string
	// Unguarded are the virtio-pmem regions that lack an interlock, in the definition or in a
	// guest that no drain has taken it from.
	Unguarded []string
	Emulator  string
	User      Owner // of its QEMU
	KVM       bool
	CPUs      int
	OneCPU    bool // is set if it has one CPU, and no room for a second
	// LacksRoom is set if its maxMemory is too low for its regions, so that it will not start.
	LacksRoom bool
}

// A State says whether a domain's CPUs run.
type State string

const (
	StateRunning State = "running"
	StatePaused  State = "paused"
	StateSaved   State = "saved"
	StateOff     State = "off"
)

// Regions returns both Live and Config.
func (d DomainInfo) Regions() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(d.Live, d.Config))))
}

// InterlockCure returns the command that gives a domain the interlock for one of Unguarded.
func (d DomainInfo) InterlockCure(path string) string {
	return fmt.Sprintf("xsctl attach --group %s %s", groupOf(path), d.Name)
}

// Uncached reports whether a domain would probably map this kind of device uncached.
func (d DomainInfo) Uncached(device grant.Device) bool {
	return device == grant.Ivshmem && cachedDevice(machine.Processor(), d.KVM) != device
}

// CanOpen reports whether a file's owner and mode admit a domain's QEMU, leaving
// supplementary groups aside.
func (d DomainInfo) CanOpen(owner Owner, mode Mode) bool {
	return Region{Owner: owner, Mode: mode}.opensTo(d.User)
}

// Inventory connects and asks, until ctx ends. A shared-memory device counts as
// a region if xsctl named its file, or if it is among the paths given.
func (a Address) Inventory(ctx context.Context, paths []string, withQEMUs bool) (inv Inventory, err error) {
	h, err := a.Connect(ctx)
	if err == nil {
		defer h.Close()
		inv, err = h.inventory(paths, withQEMUs)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return Inventory{}, context.Cause(ctx)
	} else if ctx.Err() != nil {
		return Inventory{}, fmt.Errorf("libvirt has not answered: %w (see its log, or restart it)", context.Cause(ctx))
	}
	return inv, err
}

func (h *Host) inventory(paths []string, withQEMUs bool) (inv Inventory, err error) {
	domains, err := h.describeAll()
	if err != nil {
		return Inventory{}, err
	}
	var attached []*domain
	for _, d := range domains {
		info := d.info(paths)
		if len(info.Regions()) > 0 {
			attached = append(attached, d)
			if info.User, err = h.qemuUser(d.current()); err != nil {
				return Inventory{}, fmt.Errorf("reading %s: %w", d.ref.Name, err)
			}
		}
		inv.Domains = append(inv.Domains, info)
	}
	slices.SortFunc(inv.Domains, func(a, b DomainInfo) int { return strings.Compare(a.Name, b.Name) })
	if withQEMUs {
		inv.QEMUs = h.qemuInfos(inv.Domains)
		inv.Access = h.access(attached)
	}
	return inv, nil
}

func hasOneCPU(def *libvirtxml.Domain) bool { return def.VCPU == nil || def.VCPU.Value == 1 }

func (d *domain) info(paths []string) DomainInfo {
	def := d.current()
	info := DomainInfo{
		Name: d.ref.Name, UUID: d.ref.UUID, State: StateOff, Drained: len(d.drainedRegions()) > 0, Emulator: def.Devices.Emulator,
		KVM: def.Type == "kvm", CPUs: cpusOf(def), OneCPU: hasOneCPU(def), LacksRoom: lacksRoom(d.config),
	}
	switch {
	case d.paused:
		info.State = StatePaused
	case d.live != nil:
		info.State = StateRunning
	case d.saveImage != nil:
		info.State = StateSaved
	}
	regionsOf := func(def *libvirtxml.Domain) (found []string) {
		for _, dev := range sharedMemoryOf(def) {
			if dev.shmem != nil && dev.shmem.Role == "master" {
				info.Copied = append(info.Copied, dev.path)
			}
			if groupOf(dev.path) != "" || slices.Contains(paths, dev.path) {
				found = append(found, dev.path)
			}
		}
		return found
	}
	info.Live, info.Config = regionsOf(d.live), regionsOf(d.config)
	now := slices.DeleteFunc(unguardedRegions(d.live), func(path string) bool { return d.isOwedInterlock(groupOf(path)) })
	info.Unguarded = slices.Compact(slices.Sorted(slices.Values(append(now, unguardedRegions(d.config)...))))
	return info
}
