package pool

import (
	"slices"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

// inGuest opens the files as if they were a guest's devices.
func inGuest(t *testing.T, o Options, devices ...string) (s Set, listed []string) {
	o.Kinds = []grant.Kind{grant.Region}
	s = o.choose(func(grant.Kind) (all []grant.Backend, _ error) {
		for _, path := range devices {
			b := Must(grant.OpenRegion(path))
			t.Cleanup(func() { b.Close() })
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
	if grant.MemoryOf(one.Numbering).Path != a || grant.MemoryOf(other.Numbering).Path != b {
		t.Error("domain IDs are not those of the first device")
	}
	if _, only := inGuest(t, Options{ByDomain: true}, b, a); !slices.Equal(only, []string{b}) {
		t.Errorf("going by domain IDs: %q", only)
	}
}

func TestSlowRegionLeavesTheOthers(t *testing.T) {
	slow, fast := SlowRegionFile(t), RegionFile(t, 1<<20)
	if s, listed := inGuest(t, Options{}, slow, fast); !slices.Equal(listed, []string{fast}) || !strings.Contains(s.Unavailable, slow+" is too slow") {
		t.Errorf("%q, %s", listed, s.Unavailable)
	}
}
