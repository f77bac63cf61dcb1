package main

import (
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/testkit"
)

func TestRegionForPmem(t *testing.T) {
	t.Chdir(t.TempDir())
	region(t, "create r --size 4M --device nvdimm", 1, "ivshmem or pmem")
	region(t, "create r --size 4M --device pmem", 0, "Created")
	region(t, "create r --size 4M --device pmem", 0, "already")
	region(t, "create r --size 4M", 1, "for pmem, not ivshmem")
	region(t, "status r", 0, "Size    4 MiB", "Device  pmem", "Memory  file; reads at")
	if s := status(t, "r"); s.Device != grant.Pmem || s.Memory.Mapping != grant.MappedFile || s.Memory.Speed == 0 || s.Memory.Slow {
		t.Errorf("%+v", s)
	}
}

func TestStatusOfASlowRegion(t *testing.T) {
	path := testkit.SlowRegionFile(t)
	region(t, "create --size 4M "+path, 0)
	region(t, "status "+path, 0, "too slow to beat TCP")
	region(t, "status --json "+path, 0, `"slow": true`)
}
