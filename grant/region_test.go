package grant_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/shmtest"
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

func TestDevicesAreNamedAsPeopleTypeThem(t *testing.T) {
	for name, want := range map[string]grant.Device{
		"PMEM": grant.Pmem, " pmem\r\n": grant.Pmem, "virtio-pmem": grant.Pmem, "virtio-pmem-pci": grant.Pmem,
		"IVShmem": grant.Ivshmem, "ivshmem-plain": grant.Ivshmem, "NVDIMM": grant.NVDIMM,
	} {
		if got, err := grant.ParseDevice(name); got != want || err != nil {
			t.Errorf("%q: got %q, %v", name, got, err)
		}
	}
	for _, name := range []string{"", "ivshmem-doorbell", "p mem"} {
		shmtest.WantError(t, testkit.Second(grant.ParseDevice(name)), nil, "choose ivshmem, pmem or nvdimm")
	}
}

func TestAnNVDIMMHasTheSameFileAsPmem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "region")
	_, err := grant.CreateRegionFor(grant.NVDIMM, path, 2<<20, 0o600)
	shmtest.WantError(t, err, nil, "a region for nvdimm", "the least is 4 MiB")
	for i, device := range []grant.Device{grant.NVDIMM, grant.NVDIMM, grant.Pmem} {
		if created, err := grant.CreateRegionFor(device, path, 4<<20, 0o600); created != (i == 0) || err != nil {
			t.Errorf("call %d, for %s: %v, %v", i, device, created, err)
		}
	}
	if s := testkit.Must(grant.ObserveRegion(path)); s.Device != grant.Pmem {
		t.Errorf("the file is one for %s", s.Device)
	}
}
