// Package region is the back end for guests that map the same memory, which their
// hypervisor shares, and it administers such regions. Below it, package layout is the
// format, package device finds and maps the memory, and package alloc allocates it.
package region

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/alloc"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/sys/machine"
)

// A Guest is the machine that this process runs on, be it a VM or the host.
type Guest struct {
	alloc.Kernel
	devices device.Finder
	err     error // why the kernel could not be identified
}

// This returns the Guest through which regions are opened and administered. If the
// kernel cannot be identified, each of its methods says so.
func This() *Guest {
	boot, err := machine.BootID()
	uuid, _ := machine.UUID()
	name, _ := os.Hostname() // It is only ever shown to people.
	return &Guest{alloc.Kernel{Boot: boot, UUID: uuid, Name: name}, device.System, err}
}

func (g *Guest) find(path string, writable bool) (*device.File, error) {
	if g.err != nil {
		return nil, g.err
	}
	f, err := g.devices.Find(path, writable)
	if err != nil || !writable {
		return f, err
	}
	if err := CheckAtomics(f.Mapping); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// A file is what this package needs of a [device.File] once that is open.
type file interface {
	alloc.Memory
	Guard(do func() error) error
	Peek() (uint64, error)
	Copy(buf []byte) error
	Measure() shm.Memory
	MapPart(offset int64, size int) (device.Part, error)
	Close() error
}

// Open returns the back end for path, or for the guest's first region if that is empty.
func (g *Guest) Open(path string) (*Backend, error) {
	f, err := g.find(path, true)
	if err != nil {
		return nil, err
	}
	b, err := g.attach(f)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return b, nil
}

// checkDrain returns a region's ID, and an error if g is drained there. It loads nothing from
// the mapping, because a drained guest may lose its device at any moment.
func (g *Guest) checkDrain(f file) (id [16]byte, err error) {
	head := make([]byte, alloc.HeadSize)
	if err := f.Copy(head); err != nil {
		return id, err
	}
	return alloc.CheckDrainInHead(f, head, &g.Kernel)
}

func (g *Guest) attach(f file) (*Backend, error) {
	if _, err := g.checkDrain(f); err != nil {
		return nil, err
	}
	b := &Backend{file: f, devices: g.devices, open: make(map[*pages]struct{}), areas: make(map[*area]struct{})}
	return b, f.Guard(func() (err error) {
		if b.client, err = alloc.Attach(f, &g.Kernel); err != nil {
			return err
		}
		b.memory = f.Measure()
		return nil
	})
}

// MaxOpen is the most regions that a process opens, and that an address record lists.
const MaxOpen = 16

// OpenAll is Open, but an empty path stands for every region that the process may
// open. There may be both back ends and an error about others.
func (g *Guest) OpenAll(path string, share Share) (all []shm.Driver, failure error) {
	if share.Bytes < 0 {
		return nil, fmt.Errorf("a share of a region cannot be %d bytes: use 0 for no limit", share.Bytes)
	}
	add := func(path string) {
		b, err := g.Open(path)
		switch {
		case err != nil:
			failure = cmp.Or(failure, err)
		case slices.ContainsFunc(all, func(other shm.Driver) bool { return other.Identity().Scope == b.client.ID }):
			_ = b.Close() // One file is attached to the guest twice.
		default:
			b.quota.Share = share
			all = append(all, b)
		}
	}
	if path == "" {
		// An error comes up again below.
		if devices, _ := g.devices.List(); len(devices) > 1 {
			for _, path := range devices {
				// What cannot even be read is another group's.
				if len(all) < MaxOpen && device.HasMagic(path) {
					add(path)
				}
			}
		}
	}
	if len(all) == 0 {
		failure = nil
		add(path)
	}
	return all, failure
}

// Drained returns the IDs of the regions that OpenAll leaves out because g is drained.
// It writes nothing.
func (g *Guest) Drained(path string) (ids [][16]byte) {
	paths := []string{path}
	if path == "" {
		paths, _ = g.devices.List() // OpenAll says why there are none.
	}
	for _, path := range paths {
		id, drained := g.drainedIn(path)
		if drained {
			ids = append(ids, id)
		}
	}
	return ids
}

// drainedIn reports false for a region that cannot be read, or is too slow to be used.
func (g *Guest) drainedIn(path string) (id [16]byte, drained bool) {
	if !device.HasMagic(path) {
		return id, false
	}
	f, err := g.find(path, false)
	if err != nil {
		return id, false
	}
	defer f.Close()
	id, err = g.checkDrain(f)
	return id, errors.Is(err, shm.ErrDrained) && f.MeasureCopies().Check() == nil
}

// A Share limits what a process may have on offer in one region.
type Share struct {
	Bytes int64  // zero for no limit
	Cure  string // tells a user how to raise the limit
}

// A quota counts a process's offers against its share.
type quota struct {
	Share
	offered int64 // in rings
	areas   int64
}

func (q *quota) check(path string, size int64) error {
	if q.Bytes != 0 && size > q.Bytes-q.offered-q.areas {
		return fmt.Errorf("%w: this process has %s of region %s, and %s more would exceed its share of %s (%s)",
			shm.ErrNoSpace, bytesize.Format(q.offered+q.areas), path, bytesize.Format(size), bytesize.Format(q.Bytes), q.Cure)
	}
	return nil
}

// checkArea is check for an area, which must leave a quarter of the share for rings.
func (q *quota) checkArea(path string, size int64) error {
	if q.Bytes != 0 && size > q.Bytes-q.Bytes/4-q.offered-q.areas {
		return fmt.Errorf("%w: this process has %s of region %s, and %s more would not leave a quarter of its share of %s for rings (%s)",
			shm.ErrNoSpace, bytesize.Format(q.offered+q.areas), path, bytesize.Format(size), bytesize.Format(q.Bytes), q.Cure)
	}
	return nil
}

// scale reduces a region's space to the share, so that a caller who leaves a part
// of it free leaves that part of both. Neither counts what areas have taken.
func (q *quota) scale(s shm.Space) shm.Space {
	share := q.Bytes - q.areas
	if q.Bytes == 0 || share >= s.Total {
		return s
	}
	scaled := s.Free / shm.PageSize * share / (s.Total / shm.PageSize)
	return shm.Space{Total: share, Free: min(scaled, share-q.offered)}
}
