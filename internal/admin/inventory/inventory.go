// Package inventory finds out what xensock is doing on a machine, be it a host or a
// guest: its regions, their guests, and the processes and links in those. It
// writes to no region.
//
// Guests write their own names and cards. Every string of theirs has been through
// [Printable] before it leaves this package, and their numbers are only claims.
package inventory

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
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
	// Paths limit the survey to those regions and their processes. Without any, it
	// has this guest's devices, Store's regions, and all processes in sight.
	Paths []string
	Store virt.Store
	// Libvirt is asked if Store has regions, or if Insist is set.
	Libvirt func() (virt.Address, error)
	Insist  bool
	// QEMUs is as for virt's Inventory.
	QEMUs bool
}

// A Survey is one look at a machine.
type Survey struct {
	Time      time.Time
	Regions   []Region
	Xen       *Xen     // nil unless this is a Xen domain
	Libvirt   *Libvirt // nil unless it was asked
	Processes []Process
	// Errors of the records and of /proc. Problems has the others too.
	Errors []error
}

// A Region is a file or a device. If it could not be read, it has only Path,
// Record and Err.
type Region struct {
	grant.RegionStatus
	Record *virt.Region // nil unless xsctl attach made it
	Err    error
	// Spare is set for a device that failed, but that no job here would miss:
	// another program's, or another Unix group's.
	Spare bool
}

// Libvirt is the daemon's answer.
type Libvirt struct {
	virt.Inventory
	Err error
	// Needed is false if all regions may belong to guests that run without it.
	Needed bool
}

// Take looks everywhere, whatever fails on the way.
func (src Sources) Take(ctx context.Context) Survey {
	s := Survey{Time: time.Now()}
	records, err := src.Store.Regions()
	s.fail(err)
	s.findRegions(src.Paths, records)
	if src.Insist || len(records) > 0 {
		s.Libvirt = &Libvirt{Needed: src.Insist || slices.ContainsFunc(records, func(r virt.Region) bool { return !r.Kept })}
		s.Libvirt.Inventory, s.Libvirt.Err = src.inventory(ctx, s.Regions)
	}
	if xen.Present() {
		s.Xen = lookAtXen()
	}
	s.findProcesses()
	if len(src.Paths) > 0 {
		s.Processes = slices.DeleteFunc(s.Processes, func(p Process) bool { return len(p.Held) == 0 })
	}
	return s
}

func (s *Survey) fail(err error) {
	if err != nil {
		s.Errors = append(s.Errors, err)
	}
}

func (s *Survey) findRegions(paths []string, records []virt.Region) {
	var devices []string
	if len(paths) == 0 {
		devices = grant.RegionDevices()
		paths = slices.Clone(devices)
		for _, r := range records {
			paths = append(paths, r.Path)
		}
	}
	for _, path := range paths {
		if whole, err := filepath.Abs(path); err == nil {
			path = whole
		}
		if !slices.ContainsFunc(s.Regions, func(r Region) bool { return r.Path == path }) {
			s.Regions = append(s.Regions, observe(path, records))
		}
	}
	anyWorks := slices.ContainsFunc(s.Regions, func(r Region) bool { return r.Err == nil })
	for i := range devices {
		r := &s.Regions[i]
		r.Spare = errors.Is(r.Err, grant.ErrAbsent) || anyWorks && errors.Is(r.Err, fs.ErrPermission)
	}
}

func observe(path string, records []virt.Region) (r Region) {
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
func (s Survey) Problems() []string {
	errs := slices.Clone(s.Errors)
	for _, r := range s.Regions {
		if !r.Spare {
			errs = append(errs, r.Err)
		}
	}
	if s.Libvirt != nil && s.Libvirt.Needed {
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

// Readable returns the regions that have no Err.
func (s Survey) Readable() []Region {
	return slices.DeleteFunc(slices.Clone(s.Regions), func(r Region) bool { return r.Err != nil })
}

// Domains returns those of libvirt's that have a region, or had one before a drain.
func (s Survey) Domains() []virt.DomainInfo {
	if s.Libvirt == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.Libvirt.Domains), func(d virt.DomainInfo) bool { return len(d.Regions()) == 0 && !d.Drained })
}

// DomainOf returns the libvirt domain whose UUID a guest has given.
func (s Survey) DomainOf(g grant.GuestStatus) (virt.DomainInfo, bool) {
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
func (s Survey) NameOf(g grant.GuestStatus) string {
	if d, ok := s.DomainOf(g); ok {
		return Printable(d.Name)
	}
	return g.Name
}

func hostname() string {
	name, _ := os.Hostname() // only ever shown to people
	return Printable(name)
}
