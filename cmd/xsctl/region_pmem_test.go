package main

import (
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/slowregion"
)

func TestRegionForPmem(t *testing.T) {
	t.Chdir(t.TempDir())
	region(t, "create r --size 4M --device dimm", 1, "ivshmem, pmem or nvdimm")
	region(t, "create r --size 4M --device pmem", 0, "Created")
	region(t, "create r --size 4M --device pmem", 0, "already")
	region(t, "create r --size 4M", 1, "for pmem, not ivshmem")
	region(t, "status r", 0, "Size    4 MiB", "Device  pmem", "Memory  file; reads at")
	if s := status(t, "r"); s.Device != grant.Pmem || s.Memory.Mapping != grant.MappedFile || s.Memory.Speed == 0 || s.Memory.Slow {
		t.Errorf("%+v", s)
	}
}

func TestStatusOfASlowRegion(t *testing.T) {
	path := testkit.RegionFile(t, 4<<20)
	region(t, "create --size 4M "+path, 0)
	s := testkit.Must(grant.InspectRegion(path))
	s.Memory = slowregion.Slowed(s.Memory)
	var text, json strings.Builder
	testkit.Check(t, render.Region(&text, s), render.JSON(&json, render.RegionToJSON(s)))
	if !strings.Contains(text.String(), "too slow to beat TCP") || !strings.Contains(json.String(), `"slow": true`) {
		t.Errorf("%s%s", &text, &json)
	}
}
