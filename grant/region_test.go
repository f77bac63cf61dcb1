package grant_test

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/testkit"
)

func TestObserveRegionWritesNothing(t *testing.T) {
	path, absent := testkit.RegionFile(t, 1<<20), [16]byte{7}
	b := testkit.Must(grant.OpenRegion(path))
	_, _, err := b.Offer(b.Identity(), grant.PageSize)
	testkit.Check(t, err, grant.DrainRegion(path, absent), grant.DrainRegion(path, [16]byte{}))
	// In a copy of the file, the process holds no lock.
	before := testkit.Must(os.ReadFile(path))
	testkit.Check(t, b.Close(), os.WriteFile(path, before, 0o600))

	s := testkit.Must(grant.ObserveRegion(path))
	if !s.Drained || !s.Drains(absent) || s.Drains([16]byte{8}) || s.Space.Free != s.Space.Total-grant.PageSize {
		t.Errorf("%+v", s)
	}
	if !bytes.Equal(testkit.Must(os.ReadFile(path)), before) {
		t.Error("the region was changed")
	}
	if s := testkit.Must(grant.InspectRegion(path)); s.Space.Free != s.Space.Total {
		t.Errorf("there was nothing to sweep: %+v", s)
	}

	testkit.Check(t, os.WriteFile(path, bytes.Repeat([]byte("x"), 1<<20), 0o600))
	if _, err := grant.ObserveRegion(path); !errors.Is(err, grant.ErrAbsent) {
		t.Errorf("another program's data: %v", err)
	}
}
