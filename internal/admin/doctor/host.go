package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/admin/virt"
)

// host checks libvirt and its QEMUs. optional is set if nobody has said that this machine runs
// libvirt, so that its absence is only a warning.
func (e checker) host(store virt.Store, optional bool) {
	managed := slices.ContainsFunc(e.Regions, func(r inventory.Region) bool { return r.Record != nil && !r.Record.Kept })
	switch err := e.Libvirt.Err; {
	case err == nil:
		e.ok("libvirt", "%d of its %d domains have a region", len(e.Domains()), len(e.Libvirt.Domains))
	case managed || e.Libvirt.Required && !optional:
		e.failed(Broken, "libvirt", err)
	default:
		e.failed(Warning, "libvirt", err)
	}
	for _, q := range e.Libvirt.QEMUs {
		e.qemu(q)
	}
	if len(e.Domains()) > 0 && store == virt.SystemStore && savesGuestsAtShutdown("/") {
		e.add(Warning, "shutdown", "libvirt-guests saves guests when the host shuts down; it cannot save those with a region, which are then killed",
			"set ON_SHUTDOWN=shutdown in /etc/default/libvirt-guests or /etc/sysconfig/libvirt-guests")
	}
	if store != virt.SystemStore || !slices.ContainsFunc(e.Regions, func(r inventory.Region) bool { return r.Record != nil }) {
		return
	}
	if virt.RestoredAtBoot() {
		e.ok("reboot", "xensock-regions.service is enabled, to restore the regions")
	} else {
		e.add(Warning, "reboot", "nothing restores the regions after the host reboots", "systemctl enable xensock-regions")
	}
}

func (e checker) qemu(q virt.QEMUInfo) {
	name := cmp.Or(q.Path, "libvirt's default QEMU")
	if len(q.Lacks) == 0 {
		e.ok("QEMU", "%s has %s and %s", name, virt.Models[grant.Ivshmem], virt.Models[grant.Pmem])
	}
	for _, device := range q.Lacks {
		result := Warning
		needed := func(d virt.DomainInfo) bool {
			return d.Emulator == q.Path && slices.ContainsFunc(e.Regions, func(r inventory.Region) bool {
				// Every region needs ivshmem, if only as its interlock.
				return (r.Device == device || device == grant.Ivshmem) && slices.Contains(d.Regions(), r.Path)
			})
		}
		if len(q.Lacks) == 2 || slices.ContainsFunc(e.Domains(), needed) {
			result = Broken
		}
		e.add(result, "QEMU", fmt.Sprintf("%s has no %s device", name, virt.Models[device]), "install a build of QEMU that has it")
	}
}

func (e checker) domain(d virt.DomainInfo) {
	for _, path := range d.Regions() {
		i := slices.IndexFunc(e.Regions, func(r inventory.Region) bool { return r.Path == path })
		if i >= 0 {
			e.attachment(d, e.Regions[i])
		} else if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			e.add(Broken, "device", fmt.Sprintf("it has a device for %s, which is not on this host", path), fmt.Sprintf("if it came from another host, run xsctl resume %s; or detach it from the --group that ends that name", d.Name))
		} else {
			e.add(Warning, "device", fmt.Sprintf("its region %s was not examined", path), "name that file, or the --state-dir that records it; if it came from another host, run xsctl resume "+d.Name)
		}
	}
	for _, path := range d.Unguarded {
		e.add(Warning, "interlock", fmt.Sprintf("it has no interlock for %s, so it can be migrated, saved or snapshotted without a drain, which breaks its links", path),
			"run "+d.InterlockCure(path))
	}
	marked := func(r inventory.Region) bool {
		return r.Drains(d.UUID) || slices.ContainsFunc(r.Guests, func(g grant.GuestStatus) bool { return g.UUID == d.UUID && g.Drained })
	}
	if d.Drained || slices.ContainsFunc(e.Regions, marked) {
		e.add(Broken, "drain", "it is drained, so its links use TCP", drainCure+" "+d.Name)
	}
	if !d.KVM && d.OneCPU {
		e.add(Broken, "CPUs", "it is emulated with one CPU, whose atomic instructions are not atomic between guests", `with virsh edit, set <vcpu current="1">2</vcpu>, and start it anew`)
	}
}

func (e checker) attachment(d virt.DomainInfo, r inventory.Region) {
	active := d.State == virt.StateRunning || d.State == virt.StatePaused
	switch {
	case slices.Contains(d.Copied, r.Path):
		e.add(Broken, "device", fmt.Sprintf("its device for %s has role='master', so a migration would overwrite the destination's region", r.Path), "with virsh edit, set role='peer'")
	case active && !slices.Contains(d.Live, r.Path) && !d.Drained:
		e.add(Warning, "device", fmt.Sprintf("%s without %s, which only its definition has", d.State, r.Path), "shut it down and start it; a reboot from inside is not enough")
	case !d.Drained:
		e.ok("device", "%s, and libvirt lists its device for %s", d.State, r.Path)
	}
	if r.Err != nil {
		return
	}
	if owner, mode := ownerOf(r.Path); !d.CanOpen(owner, mode) {
		e.add(Warning, "permissions", fmt.Sprintf("its QEMU runs as %v, and %s has owner %v, mode %v", d.User, r.Path, owner, mode),
			"unless a supplementary group admits it, run xsctl attach with --owner and --mode")
	}
	if d.Uncached(r.Device) {
		e.add(Warning, "memory", "on this host's CPU, KVM guests usually map ivshmem uncached, and then use TCP", "run xsctl doctor in it; if that agrees, attach it to a group made with --device pmem")
	}
}
