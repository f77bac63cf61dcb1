package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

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
	e.access(e.Libvirt.Access)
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

// qemu needs only one kind of device, unless a domain's region is of another.
func (e checker) qemu(q virt.QEMUInfo) {
	const name, cure = "QEMU", "install a build of QEMU that has it"
	emulator := cmp.Or(q.Path, "libvirt's default QEMU")
	if q.Path != "" && errors.Is(unix.Access(q.Path, unix.F_OK), fs.ErrNotExist) {
		e.add(Broken, name, emulator+" does not exist", "install it, or name another <emulator> with virsh edit")
		return
	}
	var usable []string
	for _, kind := range virt.Devices {
		missing := q.LacksFor(kind)
		if missing == "" {
			usable = append(usable, virt.Models[kind])
		} else if e.needs(q.Path, kind) {
			e.add(Broken, name, fmt.Sprintf("%s has no %s device, which a domain's region needs", emulator, virt.Models[missing]),
				cure+", or detach the domain and attach it to a new --group")
		}
	}
	switch {
	case len(usable) == 0:
		e.add(Broken, name, emulator+" has no device that can carry a region", "install a build of QEMU that has ivshmem-plain or nvdimm")
	case len(usable) == 1 && usable[0] == virt.Models[grant.NVDIMM]:
		e.ok(name, "libvirt says that %s can carry a region only on nvdimm, with which a guest cannot be migrated", emulator)
	default:
		e.ok(name, "libvirt says that %s can carry a region on %s", emulator, strings.Join(usable, " or "))
	}
}

// needs reports whether a domain with that emulator has a region of that kind.
func (e checker) needs(emulator string, kind grant.Device) bool {
	for _, r := range e.Regions {
		uses := func(d virt.DomainInfo) bool { return d.Emulator == emulator && slices.Contains(d.Regions(), r.Path) }
		if r.Kind() == kind && slices.ContainsFunc(e.Domains(), uses) {
			return true
		}
	}
	return false
}

// access checks the rule that lets a confined QEMU open regions.
func (e checker) access(a virt.Access) {
	const name = "confinement"
	fault := Warning
	if len(e.Domains()) > 0 {
		fault = Broken
	}
	if a.LacksRule {
		e.add(fault, name, "AppArmor has no rule that lets QEMU open a region", "run xsctl attach DOMAIN..., which adds it, also for domains that are attached already")
	}
	if a.Err != nil {
		e.failed(fault, name, a.Err)
	}
	if !a.LacksRule && a.Err == nil && len(a.Models) > 0 {
		e.ok(name, "guests are confined by %s, whose rules let QEMU open regions", strings.Join(a.Models, " and "))
	}
}

func (e checker) domain(d virt.DomainInfo) {
	for _, path := range d.Regions() {
		i := slices.IndexFunc(e.Regions, func(r inventory.Region) bool { return r.Path == path })
		if i >= 0 {
			e.attachment(d, e.Regions[i])
		} else {
			e.unknownRegion(d, path)
		}
	}
	if d.LacksRoom {
		e.add(Broken, "memory", "its maxMemory leaves no room for its regions, so it will not start", fmt.Sprintf("run xsctl attach %s again, with the same --group", d.Name))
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

// unknownRegion reports a domain's device whose file is not among the regions.
func (e checker) unknownRegion(d virt.DomainInfo, path string) {
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		e.add(Broken, "device", fmt.Sprintf("it has a device for %s, which is not on this host", path),
			fmt.Sprintf("if it came from another host, run xsctl resume %s; or detach it from the --group that ends that name", d.Name))
		return
	}
	e.add(Warning, "device", fmt.Sprintf("its region %s was not examined", path),
		"name that file, or the --state-dir that records it; if it came from another host, run xsctl resume "+d.Name)
}

const restartCure = "shut it down and start it; a reboot from inside is not enough"

func (e checker) attachment(d virt.DomainInfo, r inventory.Region) {
	active := d.State == virt.StateRunning || d.State == virt.StatePaused
	switch {
	case slices.Contains(d.Copied, r.Path):
		e.add(Broken, "device", fmt.Sprintf("its device for %s has role='master', so a migration would overwrite the destination's region", r.Path), "with virsh edit, set role='peer'")
	case r.Former && slices.Contains(d.Config, r.Path):
		e.add(Broken, "device", fmt.Sprintf("an unfinished resize has left %s in its definition", r.Path), "run xsctl resume "+d.Name)
	case active && !slices.Contains(d.Live, r.Path) && !d.Drained:
		e.add(Warning, "device", fmt.Sprintf("%s without %s, which only its definition has", d.State, r.Path), restartCure)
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
