package virt

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/advice"
	guestdevice "github.com/xensock/xensock/internal/shm/region/device"
)

// QEMU migrates, saves and snapshots a guest with virtio-pmem, and leaves the region behind.
// It refuses all of that while the guest has an ivshmem device. So each virtio-pmem region comes
// with a small one, its interlock, and these rules hold wherever a command is cut short:
//
//   - A definition gets the interlock before the region, and loses it after the region. A drain
//     leaves the definition alone, so that the next boot has both.
//   - A running guest is asked to give up the interlock only when it is marked as drained in the
//     region, its processes have let go, and its drain record says that it is owed a new one.
//   - The mark is cleared only when the guest has that new one. The old one does not count even
//     if it is still there, because a request to unplug it cannot be taken back.

// interlockSuffix makes an interlock's path of its region's. No group's name has a dot.
const interlockSuffix = ".interlock"

// InterlockPath returns the file behind the interlock of a virtio-pmem region, or behind the
// blocker of an NVDIMM.
func (r Region) InterlockPath() string { return r.Path + interlockSuffix }

func (r Region) interlock() *libvirtxml.DomainShmem {
	return peerShmem(r.InterlockPath(), guestdevice.InterlockSize)
}

func (r Region) interlockArgs() []string {
	id := "xensock-" + r.Group + interlockSuffix
	return []string{
		"-object", backendOf(id, r.InterlockPath(), guestdevice.InterlockSize),
		"-device", fmt.Sprintf("%s,id=%s,memdev=%[2]s", Models[grant.Ivshmem], id),
	}
}

// createInterlock makes the interlock's file, which QEMU would otherwise create for all to
// read. It writes every page, so that a guest which reads them cannot find /dev/shm full.
func (r Region) createInterlock() error {
	return r.setUpFile(r.InterlockPath(), func(file *os.File) error {
		_, err := file.WriteAt(r.interlockContents(), 0)
		return advice.For(err, "make room in "+shmDir, syscall.ENOSPC)
	})
}

func (r Region) interlockContents() []byte {
	if r.Device == grant.NVDIMM {
		return blockerImage()
	}
	contents := make([]byte, guestdevice.InterlockSize)
	copy(contents, guestdevice.InterlockMarker)
	return contents
}

// guardedBy returns the path of the region that an interlock belongs to, or "" for any other
// file.
func guardedBy(path string) string {
	region, ok := strings.CutSuffix(path, interlockSuffix)
	if !ok || groupOf(region) == "" {
		return ""
	}
	return region
}

// interlocksOf returns a group's interlocks, whichever host named them. def may be nil.
func interlocksOf(def *libvirtxml.Domain, group string) []device {
	return slices.DeleteFunc(sharedMemoryOf(def), func(d device) bool {
		return d.kind != grant.Ivshmem || groupOf(guardedBy(d.path)) != group
	})
}

func hasInterlock(def *libvirtxml.Domain, group string) bool {
	return len(interlocksOf(def, group)) > 0
}

// lacksInterlock reports whether a definition has a group's virtio-pmem device without its
// interlock.
func lacksInterlock(def *libvirtxml.Domain, group string) bool {
	isPmem := func(d device) bool { return d.kind == grant.Pmem }
	return slices.ContainsFunc(devicesOf(def, group), isPmem) && !hasInterlock(def, group)
}

// unguardedRegions returns the paths of the regions for which lacksInterlock is true.
func unguardedRegions(def *libvirtxml.Domain) (paths []string) {
	for _, dev := range allDevicesOf(def) {
		if lacksInterlock(def, groupOf(dev.path)) {
			paths = append(paths, dev.path)
		}
	}
	return paths
}

// isOwedInterlock reports whether a drain has asked the guest to give up a group's interlock.
func (d *domain) isOwedInterlock(group string) bool {
	return slices.ContainsFunc(d.drainedRegions(), func(n Need) bool { return n.Group == group && n.Interlock })
}

// needsWithInterlocks is needs, as it will be once the guest's interlocks have been taken.
func (d *domain) needsWithInterlocks(defs ...*libvirtxml.Domain) []Need {
	needs := d.needs(defs...)
	for i, n := range needs {
		if n.Device == grant.Pmem && len(devicesOf(d.live, n.Group)) > 0 && hasInterlock(d.live, n.Group) {
			needs[i].Interlock = true
		}
	}
	return needs
}

// takeInterlocks unplugs the interlocks of a guest that is marked as drained, and has let go
// of its regions.
func (h *Host) takeInterlocks(ctx context.Context, d *domain, o Options) error {
	needs := d.needsWithInterlocks(d.live)
	var interlocks []device
	for _, n := range needs {
		interlocks = append(interlocks, interlocksOf(d.live, n.Group)...)
	}
	if len(interlocks) == 0 {
		return nil
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if err := h.setDrainRecord(d, needs); err != nil {
		return err
	}
	for _, dev := range interlocks {
		if err := h.unplugForDrain(ctx, d, dev, o); err != nil {
			return err
		}
	}
	return nil
}

// returnInterlock gives a guest the interlock that it is owed, and notes that in its drain
// record, so that a second attempt to resume it adds no further one.
func (h *Host) returnInterlock(d *domain, r Region) error {
	if err := h.plug(d, r.interlock()); err != nil {
		return err
	}
	return h.updateNeed(d, r.Group, func(n *Need) { n.Interlock = false })
}
