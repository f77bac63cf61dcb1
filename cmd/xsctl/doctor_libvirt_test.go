//go:build guests && long

package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/doctor"
	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/admin/virt"
	. "github.com/xensock/xensock/internal/testkit"
)

func testDoctorOnTheHost(t *testing.T, h host) {
	here := "--connect " + h.URI + " --state-dir " + string(h.Store)
	examine(t, here).Healthy().Finds("libvirt", doctor.OK).Finds("QEMU", doctor.OK, "ivshmem-plain or virtio-pmem or nvdimm").Finds("devices", doctor.Warning, "xsctl attach").
		Finds("links", doctor.Untested, "--peer")

	// libvirt's names are not those that the guests give themselves.
	alpha := h.start(Must(h.DomainDefineXML(strings.Replace(domainXML(1, "pc", "", ""), ">vm1<", ">alpha<", 1))))
	r := h.Report("attach alpha --size 1M").Region
	h.populate(r)
	h.untouched("doctor --ompi-info=", 0, "1 of its 1 domains", "paused, and libvirt lists its device for "+r.Path)
	if out := h.Run("doctor --ompi-info=absent", 0); strings.Contains(out, "Open MPI") {
		t.Errorf("a host is told to install Open MPI:\n%s", out)
	}
	h.untouched("status", 0, "alpha", "paused", "vm2", "872 KiB of 904 KiB")
	h.untouched("status --prometheus", 0, `xensock_guest_held_bytes{domain="1",guest="alpha",region="`+r.Path+`"} 32768`)
	var s render.SnapshotJSON
	Check(t, json.Unmarshal([]byte(h.Run("status --json", 0)), &s))
	if len(s.Domains) != 1 || s.Domains[0].State != virt.StatePaused || s.Regions[0].Guests[0].Name != "alpha" {
		t.Errorf("%+v", s)
	}

	// vm3 has never used the region.
	vm3 := h.start(h.define(3, "pc", "<vcpu>1</vcpu>", ""))
	h.Run("attach vm3 --next-boot --device ivshmem", 0)
	h.define(4, "pc", "", `<shmem name="`+filepath.Base(r.Path)+`" role="master"><model type="ivshmem-plain"/><size unit="M">1</size></shmem>`)
	h.define(5, "pc", "", `<shmem name="xensock-v1-0000000000000000-far"><model type="ivshmem-plain"/><size unit="M">1</size></shmem>`)
	Check(t, grant.DrainRegion(r.Path, vm3.UUID), h.DomainDestroy(alpha), os.Chmod(r.Path, 0o640))
	examine(t, here).Finds("drain", doctor.Broken, "xsctl resume vm3").Finds("CPUs", doctor.Broken, "vm3").
		Finds("device", doctor.Warning, "vm3", "shut it down").Finds("device", doctor.Broken, "vm4", "role='peer'").
		Finds("device", doctor.Broken, "vm5", "not on this host").Finds("permissions", doctor.Warning, "0640", "region restore").
		Finds("dead guests", doctor.Warning, "alpha", "32 KiB", "--domain 1")

	// A drain with virtio-pmem is also noted in libvirt, where it outlasts the region's mark.
	h.define(6, "pc", roomForPmem, h.obliging())
	pmem := h.Report("attach vm6 --group pmem --device pmem --size 4M").Region
	vm6 := h.run(Must(h.DomainLookupByName("vm6")))
	h.Run("drain vm6", 0)
	Check(t, grant.ResumeRegion(pmem.Path, vm6.UUID))
	examine(t, here).Finds("drain", doctor.Broken, "xsctl resume vm6")
	h.Run("status", 0, "running, drained")

	Check(t, os.Truncate(r.Path, 0), os.Truncate(r.Path, 2<<20))
	examine(t, here).Finds("region", doctor.Broken, "should have 1 MiB")
	Check(t, os.Remove(r.Path))
	examine(t, here).Finds("region", doctor.Broken, "does not exist", "xsctl region restore")
	h.Run("status", 1, "alpha", "does not exist")
}

func testDoctorOfMemoryDevices(t *testing.T, h host) {
	here := "--connect " + h.URI + " --state-dir " + string(h.Store)
	vm1 := h.define(1, "pc", "", h.obliging())
	h.Run("attach vm1 --device pmem --size 4M", 0)
	h.run(vm1)
	examine(t, here).Healthy()

	h.Run("resize --size 8M", 0)
	examine(t, here).Finds("device", doctor.Warning, "vm1", "which only its definition has", "shut it down")

	// The user gives the guest all the room as memory.
	Check(t, h.DomainDestroy(vm1))
	definition := Must(h.DomainGetXMLDesc(vm1, 0))
	memory := regexp.MustCompile(`<memory unit='KiB'>(\d+)`).FindStringSubmatch(definition)[1]
	Must(h.DomainDefineXML(regexp.MustCompile(`\d+</maxMemory>`).ReplaceAllString(definition, memory+"</maxMemory>")))
	examine(t, here).Finds("memory", doctor.Broken, "will not start", "xsctl attach vm1")
	h.Run("attach vm1", 0)
	examine(t, here).Healthy()
}
