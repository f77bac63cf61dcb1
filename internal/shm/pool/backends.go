// Package pool opens the ways of sharing memory that a process is allowed,
// says what is wrong with those that do not work, and follows them as they are
// drained, lost and plugged in.
package pool

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/xensock/xensock/grant"
)

// All are the kinds of back end, in the order in which links try them.
var All = []grant.Kind{grant.Local, grant.Region, grant.Xen}

// A Set is the back ends that could be opened.
type Set struct {
	List []grant.Backend
	// Numbering is the one that gives this guest its domain ID, or nil.
	Numbering grant.Backend
	// Faults says what is wrong with back ends that are there but do not work.
	Faults string
	// Unavailable is Faults, or else says why the guest can reach no other.
	Unavailable string
}

// Open opens one back end of the given kind.
func Open(kind grant.Kind, region string) (grant.Backend, error) {
	switch kind {
	case grant.Region:
		return grant.OpenRegion(region)
	case grant.Xen:
		return grant.OpenXen()
	}
	return grant.OpenLocal()
}

// Options say which back ends to open, and how.
type Options struct {
	Kinds []grant.Kind
	// Region and Share are as for grant.OpenRegions.
	Region string
	Share  int64
	// ByDomain is for those who go by domain IDs. As the same number is another
	// guest in each region, it leaves out all but the first, and pins the view.
	ByDomain bool
	// KeepSlow lists even memory that TCP would beat, for those who cannot use TCP.
	KeepSlow bool
}

// choose takes from what open gives for each kind.
func (o Options) choose(open func(grant.Kind) ([]grant.Backend, error)) Set {
	var s Set
	var faults []string
	var absent error
	for _, kind := range o.Kinds {
		opened, err := open(kind)
		switch {
		case err == nil:
		case !errors.Is(err, grant.ErrAbsent):
			faults = append(faults, err.Error())
		case absent == nil:
			absent = err
		}
		if o.ByDomain && errors.Is(err, grant.ErrDrained) {
			opened = nil // the first may be the one that is missing
		} else if o.ByDomain {
			opened = opened[:min(len(opened), 1)]
		}
		if len(opened) > 0 && opened[0].Identity().Domain != grant.NoDomain {
			s.Numbering = opened[0]
		}
		for _, backend := range opened {
			if slow := grant.MemoryOf(backend).Check(); slow != nil && !o.KeepSlow {
				faults = append(faults, slow.Error())
			} else {
				s.List = append(s.List, backend)
			}
		}
	}
	// Both ends of a link go through their own lists, and must meet in the same
	// region, however their guests' devices are arranged.
	slices.SortFunc(s.List, func(a, b grant.Backend) int {
		x, y := a.Identity(), b.Identity()
		return cmp.Or(cmp.Compare(x.Kind, y.Kind), bytes.Compare(x.Scope[:], y.Scope[:]))
	})
	s.Faults = strings.Join(faults, "; ")
	// A guest has a region or Xen, and the lack of the other is no news.
	s.Unavailable = s.Faults
	if s.Unavailable == "" && s.Numbering == nil && absent != nil {
		s.Unavailable = absent.Error()
	}
	return s
}

// Self is the guest's identity in Numbering. Without one, its domain is NoDomain.
func (s Set) Self() grant.Identity {
	if s.Numbering == nil {
		return grant.Identity{Domain: grant.NoDomain}
	}
	return s.Numbering.Identity()
}
