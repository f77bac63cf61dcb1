package pool

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/procstatus"
	"github.com/xensock/xensock/internal/shm/region"
	. "github.com/xensock/xensock/internal/testkit"
)

type slowDriver struct{ shm.Driver }

func (d slowDriver) Memory() shm.Memory {
	return shm.Memory{Path: d.Driver.Memory().Path, Speed: 80e6, Ordinary: 15000e6}
}

// inGuest opens the files as if they were a guest's devices.
func inGuest(t *testing.T, o Options, devices ...string) (s Set, listed []string) {
	o.Kinds = []grant.Kind{grant.Region}
	s = o.choose(func(grant.Kind) (all []shm.Driver, _ error) {
		for _, path := range devices {
			var b shm.Driver = Must(region.This().Open(path))
			t.Cleanup(func() { b.Close() })
			if strings.HasSuffix(path, "slow") {
				b = slowDriver{b}
			}
			all = append(all, b)
		}
		return all, nil
	})
	for _, b := range s.List {
		listed = append(listed, grant.MemoryOf(b).Path)
	}
	return s, listed
}

func TestGuestsAgreeOnTheOrderOfRegions(t *testing.T) {
	a, b := RegionFile(t, 1<<20), RegionFile(t, 1<<20)
	one, first := inGuest(t, Options{}, a, b)
	other, second := inGuest(t, Options{}, b, a)
	if len(first) != 2 || !slices.Equal(first, second) {
		t.Errorf("%q and %q", first, second)
	}
	if grant.MemoryOf(one.DomainSource).Path != a || grant.MemoryOf(other.DomainSource).Path != b {
		t.Error("domain IDs are not those of the first device")
	}
	if _, only := inGuest(t, Options{ByDomain: true}, b, a); !slices.Equal(only, []string{b}) {
		t.Errorf("going by domain IDs: %q", only)
	}
}

func TestSlowRegionLeavesTheOthers(t *testing.T) {
	slow, fast := filepath.Join(t.TempDir(), "slow"), RegionFile(t, 1<<20)
	Check(t, os.Rename(RegionFile(t, 1<<20), slow))
	if s, listed := inGuest(t, Options{}, slow, fast); !slices.Equal(listed, []string{fast}) || !strings.Contains(s.Unavailable, slow+" is too slow") {
		t.Errorf("%q, %s", listed, s.Unavailable)
	}
}

// A stuckDriver waits in Close until it is told to go on, as Xen's does for its peers.
type stuckDriver struct {
	shm.Driver
	closing, proceed chan struct{}
}

func (d stuckDriver) Close() error {
	close(d.closing)
	<-d.proceed
	return d.Driver.Close()
}

func TestASlowBackEndHoldsUpOnlyItsOwnUsers(t *testing.T) {
	const kind = shm.Kind(200)
	opening := make(chan struct{})
	stuck := stuckDriver{Must(region.This().Open(RegionFile(t, 1<<20))), make(chan struct{}), make(chan struct{})}
	Openers[kind] = single(func() (shm.Driver, error) {
		close(opening)
		<-stuck.proceed
		return stuck, nil
	})
	defer delete(Openers, kind)
	p := New(t.Name())
	useAnother := func() {
		v := p.View(Options{Kinds: []shm.Kind{shm.Local}})
		ref := v.Acquire()
		if len(ref.List) != 1 {
			t.Errorf("%+v", ref.Set)
		}
		ref.Close()
		v.Close()
	}
	var user sync.WaitGroup
	user.Go(func() {
		p.View(Options{Kinds: []shm.Kind{kind}}).Close()
		p.Close()
	})
	<-opening
	useAnother()
	stuck.proceed <- struct{}{}

	<-stuck.closing
	useAnother()
	listed := func(c procstatus.Status) bool { return c.Label == t.Name() && len(c.Holds) == 1 }
	if !slices.ContainsFunc(Must(procstatus.OfThisGuest()), listed) {
		t.Error("a back end has left the status before it is closed")
	}
	close(stuck.proceed)
	user.Wait()
	p.Close()
	if p.timer != nil || len(p.handles) > 0 || slices.ContainsFunc(Must(procstatus.OfThisGuest()), listed) {
		t.Error("the pool has left something behind")
	}
}
