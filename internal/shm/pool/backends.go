// Package pool keeps back ends open for all links of a process. It gives up those that
// are drained or lost, opens those that come later, and publishes the process's status.
package pool

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/memfd"
	"github.com/xensock/xensock/internal/shm/region"
	"github.com/xensock/xensock/internal/shm/xen"
)

// An Opener opens every back end of one kind that the guest has. It may return both
// back ends and an error about others.
type Opener func(Options) ([]shm.Driver, error)

// Openers is where a kind of back end is registered. It does not change once pools are in use.
var Openers = map[shm.Kind]Opener{
	shm.Local: single(memfd.Open),
	shm.Xen:   single(xen.Open),
	shm.Region: func(o Options) ([]shm.Driver, error) {
		return region.This().OpenAll(o.Region, region.Share{Bytes: o.Share, Cure: shareCure})
	},
}

// shareCure names the two settings from which Options.Share comes.
const shareCure = "raise btl_xensock_region_share, or Config.RegionShare"

// All are the kinds of back end, in the order in which links try them.
var All = slices.Sorted(maps.Keys(Openers))

func single(open func() (shm.Driver, error)) Opener {
	return func(Options) ([]shm.Driver, error) {
		d, err := open()
		if err != nil {
			return nil, err
		}
		return []shm.Driver{d}, nil
	}
}

// Open opens the first back end of a kind from All, outside any pool.
func Open(kind shm.Kind, region string) (shm.Backend, error) {
	opened, err := Openers[kind](Options{Region: region})
	if len(opened) == 0 {
		return nil, err
	}
	for _, other := range opened[1:] {
		other.Close()
	}
	return opened[0], nil
}

// A Set is the back ends that could be opened.
type Set struct {
	List []shm.Backend
	// DomainSource is the one that gives this guest its domain ID, or nil.
	DomainSource shm.Backend
	// Faults says what is wrong with back ends that are there but do not work.
	Faults string
	// Unavailable is Faults, or else says why the guest can reach no other.
	Unavailable string
	// Awaited are the kinds that the pool keeps trying to open, because their fault may pass.
	Awaited []shm.Kind
	// Drained says that one of those faults is a drain.
	Drained bool
}

// Options say which back ends to open, and how.
type Options struct {
	Kinds []shm.Kind
	// Region and Share are as for grant.OpenRegions.
	Region string
	Share  int64
	// ByDomain is for users who name peers by domain ID. As the same number is another
	// guest in each region, it leaves out all regions but the first, and pins the view.
	ByDomain bool
	// KeepSlow lists even memory that TCP would beat, for those who cannot use TCP.
	KeepSlow bool
}

// choose makes a Set of the back ends that open gives for each kind, as far as o allows them.
func (o Options) choose(open func(shm.Kind) ([]shm.Driver, error)) Set {
	var s Set
	var faults []string
	var absent error
	for _, kind := range o.Kinds {
		opened, err := open(kind)
		if errors.Is(err, shm.ErrAbsent) {
			absent = cmp.Or(absent, err)
		} else if err != nil {
			faults = append(faults, err.Error())
		}
		if mayPass(err) {
			s.Awaited = append(s.Awaited, kind)
		}
		isDrained := errors.Is(err, shm.ErrDrained)
		s.Drained = s.Drained || isDrained
		if o.ByDomain && isDrained {
			opened = nil // The first may be the one that is missing.
		} else if o.ByDomain {
			opened = opened[:min(len(opened), 1)]
		}
		if len(opened) > 0 && opened[0].Identity().Domain != shm.NoDomain {
			s.DomainSource = opened[0]
		}
		for _, backend := range opened {
			if slow := backend.Memory().Check(); slow != nil && !o.KeepSlow {
				faults = append(faults, slow.Error())
			} else {
				s.List = append(s.List, backend)
			}
		}
	}
	// Both ends of a link go through their own lists, and must meet in the same
	// region, however their guests' devices are arranged.
	slices.SortFunc(s.List, func(a, b shm.Backend) int {
		x, y := a.Identity(), b.Identity()
		return cmp.Or(cmp.Compare(x.Kind, y.Kind), bytes.Compare(x.Scope[:], y.Scope[:]))
	})
	s.Faults = strings.Join(faults, "; ")
	// A guest has a region or Xen, and the lack of the other is no news.
	s.Unavailable = s.Faults
	if s.Unavailable == "" && s.DomainSource == nil && absent != nil {
		s.Unavailable = absent.Error()
	}
	return s
}

// Self is the guest's identity in DomainSource. Without one, its domain is NoDomain.
func (s Set) Self() shm.Identity {
	if s.DomainSource == nil {
		return shm.Identity{Domain: shm.NoDomain}
	}
	return s.DomainSource.Identity()
}

// NoDomainError says why there is no DomainSource.
func (s Set) NoDomainError() error {
	return fmt.Errorf("the vm network and Domains need a region or Xen, to give this guest a domain ID: %s", cmp.Or(s.Unavailable, "Backends allows neither"))
}
