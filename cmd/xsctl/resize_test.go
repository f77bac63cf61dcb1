//go:build guests && long

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/digitalocean/go-libvirt"

	. "github.com/xensock/xensock/internal/testkit"
)

func testSizes(t *testing.T, h host) {
	for n := 1; n <= 3; n++ {
		h.define(n, "pc", `<vcpu current="12">64</vcpu>`, "")
	}
	h.Run("attach vm1 vm2", 0, "created (128 MiB")
	if out := h.Run("status", 0); strings.Contains(out, "too small") {
		t.Error(out)
	}
	h.Run("status --json", 0, `"wanted_size_bytes": null`)

	const cure = "xsctl resize --group default --size 256M"
	h.Run("attach vm3", 0, "unchanged (128 MiB", cure)
	h.Run("status", 0, "too small for a job on all its guests' CPUs", cure)
	h.Run("status --json", 0, fmt.Sprint(`"wanted_size_bytes": `, 256<<20))
	h.Run("resize", 0, "resized (256 MiB")
	h.untouched("resize", 0, "unchanged (256 MiB")
	h.Run("status --json", 0, `"wanted_size_bytes": null`)
}

// Guests that change over while they run are in test/e2e.
func testResize(t *testing.T, h host) {
	h.untouched("resize", 1, "group default has no region")
	vm1, vm2 := h.define(1, "pc", "", ""), h.define(2, "q35", "", "")
	original := h.xml(vm2)
	for _, kind := range []string{"pmem", "nvdimm", "ivshmem"} {
		old := h.Report("attach vm1 vm2 --size 4M --device " + kind).Region
		h.start(vm2)
		h.untouched("resize --size 12M", 1, "the next is 16 MiB")
		h.untouched("resize --size 16M --dry-run", 0, "resized (16 MiB", "No guest changes over while it runs")
		report := h.Report("resize --size 16M")
		if got := fmt.Sprint(report.Domains[0].Live, " ", report.Domains[1].Live, " ", report.Domains[1].Config); got != "none next-boot attached" {
			t.Errorf("%s: %s", kind, got)
		}
		if left := Must(filepath.Glob(old.Path + "*")); len(left) > 0 || status(t, report.Region.Path).Size != 16<<20 {
			t.Errorf("%s: %v is left, or the size is wrong", kind, left)
		}
		h.untouched("attach vm1 vm2", 0, "next-boot")
		h.untouched("drain vm2", 1, "shut it down")
		Check(t, h.DomainDestroy(vm2))
		h.mentions(0, filepath.Base(old.Path), vm1, vm2)
		for _, d := range []libvirt.Domain{vm1, vm2} {
			backends := Must(h.QEMUDomainMonitorCommand(h.start(d), `{"execute":"query-memdev"}`, 0))
			if !strings.Contains(backends, fmt.Sprint(`"size":`, 16<<20)) {
				t.Errorf("%s: %s", kind, backends)
			}
			Check(t, h.DomainDestroy(d))
		}
		h.Run("detach vm1 vm2", 0, "removed")
		h.isAsItWas(vm2, original)
	}

	// A guest with no operating system never lets go of its device.
	r := h.Report("attach vm1 vm2 --size 1M").Region
	h.start(vm1)
	h.untouched("resize --size 2M", 1, "vm1 is not running its CPUs")
	Check(t, h.DomainResume(vm1))
	h.Run("resize --size 2M --timeout 1s", 1, "has not let go of the device", "xsctl resume vm1")
	regions := Must(h.Store.Regions())
	if _, err := os.Stat(r.Path); err != nil || len(regions) != 1 || regions[0] != r.Region {
		t.Errorf("%v, %+v", err, regions)
	}
	h.mentions(4, filepath.Base(r.Path), vm1, vm2)
	h.untouched("resize --size 2M", 1, "vm1 is drained")

	h.Run("attach --print qemu --group printed --size 4M", 0)
	h.untouched("resize --group printed --size 8M", 1, "guests that libvirt does not know")
}
