package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/sys/machine"
	"github.com/xensock/xensock/internal/sys/slurm"
)

// minOffer is what one end of a link takes with the smallest ring.
const minOffer = grant.PageSize + rings.MinSize

func (e checker) region(r inventory.Region) {
	isDevice := slices.Contains(grant.RegionDevices(), r.Path)
	switch {
	case r.Ignorable:
		detail, _ := splitCure(r.Err.Error())
		e.ok("device", "not for this user's jobs: %s", detail)
		return
	case errors.Is(r.Err, fs.ErrPermission) && unix.Access(r.Path, unix.R_OK) != nil:
		e.permissions(r, isDevice)
		return
	case r.Err != nil:
		e.failed(Broken, "region", r.Err)
		return
	}
	e.format(r)
	e.permissions(r, isDevice)
	e.memory(r.Memory)
	e.backing(r)
	e.atomics(r)
	if isDevice {
		e.identity(r)
	}
	e.freeSpace("space", r.SpaceForRings(), 2*minOffer,
		fmt.Sprintf("see who holds it with xsctl status, free dead processes' pages with xsctl region status %s, or give the guests a larger region, as xsctl resize does under libvirt", r.Path))
	e.size(r)
	e.drains(r)
	e.deadGuests(r)
}

func (e checker) size(r inventory.Region) {
	shortage, short := e.ShortageOf(r)
	if short {
		e.add(Warning, "size", fmt.Sprintf("it has %s, and should have %s", bytesize.Format(r.Size), bytesize.Format(shortage.Size)), shortage.Advice)
	}
}

func (e checker) format(r inventory.Region) {
	kind := r.Kind()
	found := fmt.Sprintf("%s for %s", bytesize.Format(r.Size), kind)
	switch want := r.Record; {
	case want != nil && (r.Size != want.Size || kind != want.Device):
		e.add(Broken, "region", fmt.Sprintf("%s, and group %s should have %s for %s", found, want.Group, bytesize.Format(want.Size), want.Device),
			"stop its guests, delete the file, and run xsctl region restore")
	case r.Formatted:
		e.ok("region", "%s", found)
	case r.Memory.Mapping != grant.MappedFile && slices.ContainsFunc(e.Regions, func(o inventory.Region) bool { return o.Formatted }):
		e.add(Warning, "region", "blank, and left alone beside another region", "if it is meant for xensock, make its file with xsctl region create")
	default:
		e.ok("region", "%s, blank until its first user formats it", found)
	}
}

// ownerOf returns zeros for a file that has just gone.
func ownerOf(path string) (virt.Owner, virt.Mode) {
	var st syscall.Stat_t
	_ = syscall.Stat(path, &st)
	return virt.Owner{UID: int(st.Uid), GID: int(st.Gid)}, virt.Mode(st.Mode & 0o777)
}

func (e checker) permissions(r inventory.Region, isDevice bool) {
	owner, mode := ownerOf(r.Path)
	found := fmt.Sprintf("owner %v, mode %v", owner, mode)
	denied := unix.Faccessat(unix.AT_FDCWD, r.Path, unix.R_OK|unix.W_OK, unix.AT_EACCESS)
	cure := "give this user access with chgrp and chmod g+rw, or run as its owner"
	if isDevice {
		cure = "install the package or its 60-xensock.rules, run udevadm trigger --action=add, join the device's group, which is xensock by default, and log in again"
	}
	switch want := r.Record; {
	case errors.Is(denied, unix.EROFS):
		e.add(Broken, "permissions", "it is on a read-only file system", "mount that writable")
	case denied != nil && !errors.Is(denied, fs.ErrPermission):
		e.failed(Broken, "permissions", denied)
	case denied != nil:
		e.add(Broken, "permissions", fmt.Sprintf("user %d may not read and write it: %s", os.Geteuid(), found), cmp.Or(slurm.GroupCure(r.Path), cure))
	case want != nil && (owner != want.Owner || mode != want.Mode):
		e.add(Warning, "permissions", fmt.Sprintf("%s, but it was made with owner %v, mode %v", found, want.Owner, want.Mode), "run xsctl region restore")
	case mode&0o006 != 0:
		e.add(Warning, "permissions", found+": every user can get at its messages", "chmod o-rw "+r.Path)
	case isDevice && owner.UID == 0 && mode&0o060 != 0o060:
		e.ok("permissions", "%s: only root's jobs can use it", found)
	default:
		e.ok("permissions", "%s", found)
	}
}

var memoryTypes = map[grant.Mapping]string{
	grant.MappedFile:   "a file, asked for as write-back",
	grant.MappedDAX:    "device DAX, asked for as write-back",
	grant.MappedDevMem: "ivshmem through /dev/mem, asked for as write-back",
	grant.MappedSysfs:  "ivshmem through sysfs, asked for as uncached",
}

func (e checker) memory(m grant.Memory) {
	detail := memoryTypes[m.Mapping]
	if m.Speed == 0 {
		e.add(Untested, "memory", detail+"; its speed could not be measured", "time a link with xsctl doctor --peer HOST")
		return
	}
	detail += fmt.Sprintf("; reads at %d MB/s, and ordinary memory at %d MB/s", m.Speed/1e6, m.Ordinary/1e6)
	if err := m.Check(); err != nil {
		_, cure := splitCure(err.Error())
		e.add(Broken, "memory", detail+", so links use TCP", cure)
	} else if m.Mapping == grant.MappedSysfs {
		e.ok("memory", "%s, which is fast enough for links to use it", detail)
	} else {
		e.ok("memory", "%s", detail)
	}
}

func (e checker) identity(r inventory.Region) {
	var self grant.GuestStatus
	if i := slices.IndexFunc(r.Guests, func(g grant.GuestStatus) bool { return g.Self }); i >= 0 {
		self = r.Guests[i]
		e.ok("domain ID", "%d", self.Domain)
	} else {
		e.ok("domain ID", "none yet; this guest gets one when a program first opens the region")
	}
	const (
		uuidFile = "/sys/class/dmi/id/product_uuid"
		loss     = ", so its pages do not come back by themselves if it crashes"
	)
	switch uuid, known := machine.UUID(); {
	case self.UUID != [16]byte{}:
		e.ok("UUID", "%s", machine.FormatUUID(self.UUID))
	case known && self.Domain == 0:
		e.ok("UUID", "%s", machine.FormatUUID(uuid))
	case known || errors.Is(unix.Access(uuidFile, unix.R_OK), fs.ErrPermission):
		e.add(Warning, "UUID", "only root can read this guest's UUID, and the region has not been told it"+loss,
			"install 60-xensock.rules, which lets the group xensock read "+uuidFile+", and run udevadm trigger --action=add")
	default:
		e.add(Warning, "UUID", "this guest has no UUID"+loss, "start its QEMU with a -uuid of its own")
	}
}

// freeSpace checks that there is room for one more link, and for rings to grow.
func (e checker) freeSpace(name string, s grant.Space, oneLink int64, cure string) {
	detail := fmt.Sprintf("%s of %s free", bytesize.Format(s.Free), bytesize.Format(s.Total))
	switch {
	case s.Free < oneLink:
		e.add(Broken, name, detail+", which is too little for a new link's rings", cure)
	case !rings.CanGrowIn(s):
		e.add(Warning, name, detail+", so rings no longer grow", cure)
	default:
		e.ok(name, "%s", detail)
	}
}

// drains reports drained guests. It leaves out libvirt's domains, which have checks of their
// own.
func (e checker) drains(r inventory.Region) {
	if r.Drained || r.Memory.Mapping != grant.MappedFile {
		e.ownDrain(r.Drained)
	}
	for _, g := range r.Guests {
		if _, managed := e.DomainOf(g); g.Drained && !g.Self && !managed {
			e.add(Warning, "drain", fmt.Sprintf("domain %d (%s) is drained, so links to it use TCP", g.Domain, g.Name), drainCure+" in that guest")
		}
	}
}

func (e checker) deadGuests(r inventory.Region) {
	for _, g := range r.Guests {
		if d, _ := e.DomainOf(g); d.State == virt.StateOff && g.Held > 0 {
			e.add(Warning, "dead guests", fmt.Sprintf("%s is shut off, and still holds %s", d.Name, bytesize.Format(g.Held)),
				fmt.Sprintf("unless it was saved, run xsctl region reclaim %s --domain %d; xsctl watch does that by itself", r.Path, g.Domain))
		}
	}
}
