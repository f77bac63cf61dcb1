package virt

import (
	"cmp"
	"fmt"
	"math/bits"
	"os"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/sys/machine"
)

// A Wish describes a region. What is zero is taken from the group's region if
// it has one, and otherwise chosen.
type Wish struct {
	Device grant.Device
	Size   int64
	Owner  *Owner
	Mode   Mode

	// secureBoot is set if a guest's kernel is likely to be locked down, which
	// forbids mapping ivshmem.
	secureBoot bool
}

// A grantedWish is a group's region as it is to be, and as it was.
type grantedWish struct {
	Region
	before *Region
}

func (w Wish) resolve(o Options, owner Owner, kvm bool, report *Report) (grantedWish, error) {
	old, found, err := o.Store.load(o.Group)
	if err != nil {
		return grantedWish{}, err
	}
	cached := cachedDevice(machine.Processor(), kvm)
	usable := cached
	if w.secureBoot {
		usable = grant.Pmem
	}
	g := grantedWish{old, &old}
	if !found {
		g = grantedWish{Region: Region{Group: o.Group, Path: newPath(o.Group), Device: cmp.Or(w.Device, usable), Size: cmp.Or(w.Size, DefaultSize), Owner: owner, Mode: 0o600}}
	}
	if err := checkSize(g.Device, cmp.Or(w.Size, g.Size)); err != nil {
		return g, err
	}
	if cmp.Or(w.Device, g.Device) != g.Device || cmp.Or(w.Size, g.Size) != g.Size {
		return g, fmt.Errorf("group %s already has a region of %s for %s (leave out --size and --device, choose another --group, or detach all its domains first)",
			g.Group, bytesize.Format(g.Size), g.Device)
	}
	g.Owner, g.Mode = *cmp.Or(w.Owner, &g.Owner), cmp.Or(w.Mode, g.Mode)
	if g.Device == grant.Ivshmem && cached == grant.Pmem {
		report.note("On this host's CPU, KVM guests usually map ivshmem uncached, which is slow. A group made with --device pmem is cached.")
	}
	if g.Device == grant.Ivshmem && w.secureBoot {
		report.note("Under Secure Boot, a guest's kernel usually forbids mapping ivshmem, and its links use TCP. A group made with --device pmem works there.")
	}
	report.Region = &RegionReport{g.Region, either(!g.exists(), Created)}
	return g, nil
}

// checkSize lets a dry run refuse what creating the file would.
func checkSize(device grant.Device, size int64) error {
	const most = 64 << 30
	least := map[grant.Device]int64{grant.Ivshmem: 1 << 20, grant.Pmem: 4 << 20}[device]
	if size > most {
		return fmt.Errorf("a region cannot have %s: the most is %s", bytesize.Format(size), bytesize.Format(most))
	}
	if next := max(least, 1<<bits.Len64(uint64(size-1))); next != size {
		return fmt.Errorf("a region cannot have %s: %s needs a power of two from %s, and the next is %s",
			bytesize.Format(size), device, bytesize.Format(least), bytesize.Format(next))
	}
	return nil
}

// step creates the region. Its undoing spares a region that inUse reports.
func (g grantedWish) step(s Store, inUse func() error) step {
	undo := func() error {
		if g.before != nil {
			if _, err := g.before.create(); err != nil {
				return err
			}
			return s.save(*g.before)
		}
		if err := inUse(); err != nil {
			return err
		}
		return s.remove(g.Region)
	}
	do := func() error {
		if _, err := g.create(); err != nil {
			return err
		}
		err := s.save(g.Region)
		if err != nil && g.before == nil {
			_ = os.Remove(g.Path) // the first error is the one to report
		}
		return err
	}
	return step{"set up the region of group " + g.Group, do, undo}
}

// Prepare creates a group's region for KVM guests that xsctl does not manage.
func Prepare(o Options, w Wish) (*Report, error) {
	unlock, err := o.Store.lock(o.DryRun)
	if err != nil {
		return nil, err
	}
	defer unlock()
	report := newReport(o.DryRun)
	g, err := w.resolve(o, self(), true, report)
	if err != nil {
		return nil, err
	}
	g.Kept, report.Region.Kept = true, true
	if g.Device == grant.Pmem {
		report.note("virtio-pmem needs room above the guest's memory: maxmem in QEMU's -m, or in libvirt maxMemory and a NUMA cell.")
	}
	if o.DryRun {
		return report, nil
	}
	return report, g.step(o.Store, nil).do()
}
