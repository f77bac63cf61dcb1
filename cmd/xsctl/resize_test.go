//go:build guests && long

package main

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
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
		if size := status(t, report.Region.Path).Size; size != 16<<20 {
			t.Errorf("%s: %d bytes", kind, size)
		}
		h.untouched("status", 0, old.Path, "has left this region behind")
		h.untouched("resume vm2", 0, "vm2 gets the device when it is next shut down")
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
		isGone(t, old.Path, report.Region.Path)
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
	h.untouched("resize --size 2M --timeout 100ms", 1, "has not let go of the device", "--next-boot")
	h.Run("resize --size 2M --next-boot", 0, "next-boot")

	h.Run("attach --print qemu --group printed --size 4M", 0)
	h.untouched("resize --group printed --size 8M", 1, "guests that libvirt does not know")
}

func isGone(t *testing.T, regions ...string) {
	t.Helper()
	for _, path := range regions {
		if left := Must(filepath.Glob(path + "*")); len(left) > 0 {
			t.Errorf("%v is left", left)
		}
	}
}

func testFormerRegion(t *testing.T, h host) {
	vm1, vm2 := h.define(1, "q35", "", ""), h.define(2, "pc", "", "")
	old := h.Report("attach vm1 vm2 --size 1M").Region
	h.populate(old)
	h.run(vm1)
	h.run(vm2)
	h.Run("detach vm2 --next-boot", 0)
	if out := h.Run("resize --size 4M", 0, "vm1 gets the device"); strings.Contains(out, "vm2 gets") {
		t.Error(out)
	}
	h.untouched("detach vm1", 1, "vm1 has processes on the region")
	h.Watch("")("connected")
	Check(t, h.DomainDestroy(vm1), h.DomainDestroy(vm2))
	Eventually(t, "the former region is deleted", func() bool { return Second(os.Stat(old.Path)) != nil })
}

func testInterruptedResize(t *testing.T, h host) {
	// Under nohup, xsctl would otherwise inherit that SIGHUP is ignored.
	_, stop := signal.NotifyContext(t.Context(), syscall.SIGHUP)
	defer stop()

	// It waits for a guest that never lets go of its processes' pages.
	vm1 := h.define(1, "pc", "", "")
	h.populate(h.Report("attach vm1 --size 1M").Region)
	h.run(vm1)
	for sig, status := range map[syscall.Signal]int{syscall.SIGHUP: 1, syscall.SIGKILL: -1} {
		before := h.state()
		process, wait := h.Begin("resize --size 2M --timeout 1m")
		Eventually(t, "it drains", func() bool { return strings.Contains(h.xml(vm1), "drained") })
		Check(t, process.Signal(sig))
		wait(status)
		if sig == syscall.SIGKILL {
			h.Run("resume vm1", 0)
		}
		if after := h.state(); after != before {
			t.Errorf("%v changed\n%s\nto\n%s", sig, before, after)
		}
	}

	// It is killed between the record and a definition.
	vm2 := h.define(2, "pc", "", "")
	for _, cure := range []string{"resize --group b --size 8M", "resume vm2"} {
		old := h.Report("attach vm2 --group b --size 4M --device pmem").Region
		definition := Must(h.DomainGetXMLDesc(vm2, 0))
		h.start(vm2) // which keeps the old files
		r := h.Report("resize --group b --size 8M").Region
		Check(t, h.DomainDestroy(vm2))
		Must(h.DomainDefineXML(definition))
		h.untouched("doctor --ompi-info=", 1, "an unfinished resize has left "+old.Path)
		h.Run(cure, 0, "attached")
		h.mentions(2, r.Path+",size=8M", vm2)
		isGone(t, old.Path)
		h.Run("detach vm2 --group b", 0, "removed")
	}
}
