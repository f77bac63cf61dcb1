// Package backends opens the ways of sharing memory that a process is allowed,
// and says what is wrong with those that do not work.
package backends

import (
	"errors"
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
	// Lacks is Faults, or else says why the guest can reach no other.
	Lacks string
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

// OpenEach calls open for each kind.
func OpenEach(kinds []grant.Kind, open func(grant.Kind) (grant.Backend, error)) Set {
	var s Set
	var faults []string
	var absent error
	for _, kind := range kinds {
		backend, err := open(kind)
		switch {
		case err == nil:
			s.List = append(s.List, backend)
			if backend.Identity().Domain != grant.NoDomain {
				s.Numbering = backend
			}
		case !errors.Is(err, grant.ErrAbsent):
			faults = append(faults, err.Error())
		case absent == nil:
			absent = err
		}
	}
	s.Faults = strings.Join(faults, "; ")
	// A guest has a region or Xen, and the lack of the other is no news.
	if s.Lacks = s.Faults; s.Lacks == "" && s.Numbering == nil && absent != nil {
		s.Lacks = absent.Error()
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
