// Package inventory finds out what xensock is doing on a host or in a guest: the regions,
// their guests, and the processes and links in those. It writes to no region.
//
// Guests write their own names and their processes' status. Every string that comes from a
// guest has been through [Printable] before it leaves this package, and a guest's numbers are
// only claims.
package inventory

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/sys/xen"
)

const libvirtTimeout = 30 * time.Second

// Sources say where to look.
type Sources struct {
	// Paths limit a snapshot to those regions and their processes. Without any, it
	// has this guest's devices, Store's regions, and all processes that can be seen.
	Paths []string
	Store virt.Store
	// Libvirt is asked if Store has regions, or if RequireLibvirt is set.
	Libvirt        func() (virt.Address, error)
	RequireLibvirt bool
	// QEMUs also asks libvirt which devices each of its emulators has.
	QEMUs bool
}

// A Snapshot is the state of a machine at one time.
type Snapshot struct {
	Time      time.Time
	Regions   []Region
	Xen       *Xen     // nil unless this is a Xen domain
	Libvirt   *Libvirt // nil unless it was asked
	Processes []Process
	// Errors are the failures to read the store and /proc. Problems returns all failures.
	Errors []error
}

// A Region is a file or a device. If it could not be read, it has only Path,
// Record and Err.
type Region struct {
	grant.RegionStatus
	Record *virt.Region // nil unless xsctl attach made it
	// Former is set for a region that xsctl resize has replaced, or did not get to use.
	Former bool
	Err    error
	// Ignorable is set for a device that could not be read, but that no job here would
	// miss, because it belongs to another program or to another Unix group.
	Ignorable bool
}

// Kind returns the device that the region is for. Only its record tells NVDIMM from
// virtio-pmem, since their files are alike.
func (r Region) Kind() grant.Device {
	if r.Record != nil && r.Record.Device.FileType() == r.Device {
		return r.Record.Device
	}
	return r.Device
}

// Libvirt is what the libvirt daemon answered, or why it did not.
type Libvirt struct {
	virt.Inventory
	Err error
	// Required is false if all regions may belong to guests that run without libvirt.
	Required bool
}

// Take returns a snapshot. A source that fails does not keep it from the others.
func (src Sources) Take(ctx context.Context) Snapshot {
	s := Snapshot{Time: time.Now()}
	records, err := src.Store.Regions()
	s.addError(err)
	formers, err := src.Store.FormerRegions()
	if len(s.Errors) == 0 { // otherwise it is the same error
		s.addError(err)
	}
	s.findRegions(src.Paths, records, formers)
	if src.RequireLibvirt || len(records)+len(formers) > 0 {
		s.Libvirt = &Libvirt{Required: src.RequireLibvirt || slices.ContainsFunc(records, func(r virt.Region) bool { return !r.Kept })}
		s.Libvirt.Inventory, s.Libvirt.Err = src.inventory(ctx, s.Regions)
	}
	if xen.Present() {
		s.Xen = observeXen()
	}
	s.findProcesses()
	if len(src.Paths) > 0 {
		s.Processes = slices.DeleteFunc(s.Processes, func(p Process) bool { return len(p.Held) == 0 })
	}
	return s
}

func (s *Snapshot) addError(err error) {
	if err != nil {
		s.Errors = append(s.Errors, err)
	}
}

func (s *Snapshot) findRegions(paths []string, records []virt.Region, formers []string) {
	var devices []string
	if len(paths) == 0 {
		devices = grant.RegionDevices()
		paths = slices.Clone(devices)
		for _, r := range records {
			paths = append(paths, r.Path)
		}
		paths = append(paths, formers...)
	}
	for _, path := range paths {
		if whole, err := filepath.Abs(path); err == nil {
			path = whole
		}
		if !slices.ContainsFunc(s.Regions, func(r Region) bool { return r.Path == path }) {
			r := observeRegion(path, records)
			r.Former = slices.Contains(formers, path)
			s.Regions = append(s.Regions, r)
		}
	}
	anyWorks := slices.ContainsFunc(s.Regions, func(r Region) bool { return r.Err == nil })
	for i := range devices {
		r := &s.Regions[i]
		r.Ignorable = errors.Is(r.Err, grant.ErrAbsent) || anyWorks && errors.Is(r.Err, fs.ErrPermission)
	}
}

func observeRegion(path string, records []virt.Region) (r Region) {
	r.RegionStatus, r.Err = grant.ObserveRegion(path)
	if r.Err != nil {
		r.RegionStatus = grant.RegionStatus{Path: path}
	}
	for i := range r.Guests {
		r.Guests[i].Name = Printable(r.Guests[i].Name)
	}
	if i := slices.IndexFunc(records, func(record virt.Region) bool { return record.Path == path }); i >= 0 {
		r.Record = &records[i]
		if errors.Is(r.Err, fs.ErrNotExist) {
			r.Err = fmt.Errorf("region %s of group %s does not exist (run xsctl region restore, and then start its guests anew)", path, r.Record.Group)
		}
	}
	return r
}

func (src Sources) inventory(ctx context.Context, regions []Region) (virt.Inventory, error) {
	address, err := src.Libvirt()
	if err != nil {
		return virt.Inventory{}, err
	}
	var paths []string
	for _, r := range regions {
		paths = append(paths, r.Path)
	}
	ctx, cancel := context.WithTimeout(ctx, libvirtTimeout)
	defer cancel()
	return address.Inventory(ctx, paths, src.QEMUs)
}

// Problems says what could not be looked at.
func (s Snapshot) Problems() []string {
	errs := slices.Clone(s.Errors)
	for _, r := range s.Regions {
		if !r.Ignorable {
			errs = append(errs, r.Err)
		}
	}
	if s.Libvirt != nil && s.Libvirt.Required {
		errs = append(errs, s.Libvirt.Err)
	}
	if s.Xen != nil {
		errs = append(errs, s.Xen.Err)
	}
	problems := []string{}
	for _, err := range errs {
		if err != nil {
			problems = append(problems, err.Error())
		}
	}
	return problems
}

// Readable returns the regions that could be read.
func (s Snapshot) Readable() []Region {
	return slices.DeleteFunc(slices.Clone(s.Regions), func(r Region) bool { return r.Err != nil })
}

// Domains returns the libvirt domains that have a region, or had one before a drain.
func (s Snapshot) Domains() []virt.DomainInfo {
	if s.Libvirt == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.Libvirt.Domains), func(d virt.DomainInfo) bool { return len(d.Regions()) == 0 && !d.Drained })
}

// DomainOf returns the libvirt domain whose UUID a guest has given.
func (s Snapshot) DomainOf(g grant.GuestStatus) (virt.DomainInfo, bool) {
	if s.Libvirt != nil && g.UUID != [16]byte{} {
		for _, d := range s.Libvirt.Domains {
			if d.UUID == g.UUID {
				return d, true
			}
		}
	}
	return virt.DomainInfo{}, false
}

// NameOf returns libvirt's name for a guest, or else its own.
func (s Snapshot) NameOf(g grant.GuestStatus) string {
	if d, ok := s.DomainOf(g); ok {
		return Printable(d.Name)
	}
	return g.Name
}
