//go:build guests && long

package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/virt"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/shmtest"
	"github.com/xensock/xensock/internal/testkit/virttest"
)

// The domains here have no operating system. test/e2e migrates guests that run jobs.
func TestMigration(t *testing.T) {
	t.Parallel()
	source, destination := virttest.StartHost(t), virttest.StartHost(t)
	for _, test := range []struct {
		name string
		run  func(t *testing.T, a, b host)
	}{
		{"away and back", testAwayAndBack}, {"refusals", testMigrationRefusals}, {"put back", testPutBack},
		{"with another tool", testAnotherTool}, {"no answer to unplugging", testNoAnswer}, {"stale marks", testStaleMarks},
		{"a note from elsewhere", testNote}, {"unplugging that is refused", testUnplugRefused},
		{"interlock", testInterlock}, {"interlock on arrival", testInterlockOnArrival}, {"interlock that is late", testLateUnplugging},
		{"interlock that cannot return", testNoSlotForInterlock}, {"interlock and watch", testWatchKeepsDrained},
		{"no interlock", testWithoutInterlock}, {"no interlock on q35", testWithoutInterlockOnQ35},
		{"NVDIMM", testNVDIMMStays}, {"a larger region on q35", testLargerRegionOnQ35}, {"resize by a drain", testResizeByDrain},
	} {
		t.Run(test.name, func(t *testing.T) {
			defer source.DestroyAll()
			defer destination.DestroyAll()
			const program = "../../build/bin/xsctl"
			test.run(t, host{source, source.Xsctl(t, program), t}, host{destination, destination.Xsctl(t, program), t})
		})
	}
}

// withPmem starts vm1 with a region.
func (h host) withPmem() (libvirt.Domain, *virt.RegionReport) {
	vm1 := h.define(1, "pc", roomForPmem, h.obliging())
	r := h.Report("attach vm1 --device pmem --size 4M").Region
	return h.run(vm1), r
}

func (h host) marks(r *virt.RegionReport, d libvirt.Domain) bool {
	return Must(grant.InspectRegion(h.Path(r.Path))).Drains(d.UUID)
}

func testAwayAndBack(t *testing.T, a, b host) {
	vm1, first := a.withPmem()
	a.Run("attach vm1 --group blue --size 1M --next-boot", 0)
	b.define(2, "pc", "", "")
	blue := b.Report("attach vm2 --group blue --size 2M").Region
	before := b.state()
	a.untouched("migrate vm1 --dry-run"+b.Destination(), 0, "Dry run", "created (4 MiB, pmem", blue.Path)
	if b.state() != before {
		t.Error("a dry run changed the destination")
	}

	m := a.Move("migrate vm1" + b.Destination())
	second := m.Devices[0].Region
	if got := fmt.Sprint(second.Change, m.Devices[0].Live, m.Devices[1].Live, m.Devices[1].Config); got != "createdattachedunchangedattached" || second.Path == first.Path {
		t.Errorf("%+v", m)
	}
	b.mentions(2, second.Path, vm1)
	b.mentions(1, filepath.Base(blue.Path)+"' role='peer'>\n      <model type='ivshmem-plain'/>\n      <size unit='M'>2<", vm1)
	b.mentions(2, filepath.Base(second.InterlockPath()), vm1)
	b.mentions(5, "xensock-v1-", vm1)
	b.mentions(0, "drained", vm1)
	if state := a.state(); state != "[] []" {
		t.Errorf("the source still has %s", state)
	}
	b.untouched("resume vm1", 0, "unchanged")

	third := b.Move("migrate vm1" + a.Destination()).Devices[0].Region
	if b.state() != before {
		t.Errorf("the other host still has %s", b.state())
	}
	Check(t, a.DomainDestroy(vm1))
	a.mentions(2, third.Path, a.start(vm1))

	// A transient domain with no region needs no xsctl at the other end.
	vm3 := Must(a.DomainCreateXML(domainXML(3, "pc", "", ""), 0))
	a.Run("migrate vm3 --tunnelled "+b.URI, 0, "Migrated vm3")
	if Must(b.DomainIsPersistent(vm3)) != 0 {
		t.Error("it has gained a definition")
	}
}

func testMigrationRefusals(t *testing.T, a, b host) {
	vm1, _ := a.withPmem()
	b.define(2, "pc", roomForPmem, "")
	for flags, refusal := range map[string]string{
		"--device pmem --size 8M": "8 MiB here, and the guest's virtio-pmem needs one of 4 MiB (make the group alike on both hosts, as with xsctl resize --group default --size 4M",
		"--size 4M":               "4 MiB for ivshmem here, and the guest needs one of 4 MiB for pmem",
	} {
		b.Run("attach vm2 "+flags, 0)
		a.untouched("migrate vm1"+b.Destination(), 1, "on the destination: group default has a region of "+refusal)
		b.Run("detach vm2", 0)
	}
	a.untouched("migrate vm1"+a.Destination(), 1, "both hosts call their region")
	a.untouched("migrate vm1 "+b.URI, 1, "names no host to reach with ssh")
	a.untouched("migrate vm1 --remote-xsctl false "+b.URI, 1, "cannot run xsctl on the destination", "exit status 1")
	a.untouched("migrate vm1 --remote-xsctl echo "+b.URI, 1, "not xsctl's answer")
	host{a.Daemon, a.Daemon.Xsctl(t, "../../build/bin/xsctl"), t}.untouched("drain vm1", 1, "which is not a region in")
	Check(t, a.DomainSuspend(vm1))
	a.untouched("drain vm1", 1, "vm1 is not running its CPUs")
	Check(t, a.DomainDestroy(vm1))
	a.Run("detach vm1", 0)
	a.Run("attach vm1 --group blue --size 1M", 0)
	a.start(vm1)
	a.untouched("drain vm1", 1, "vm1 is not running its CPUs")
	Check(t, a.DomainDestroy(vm1))
	a.untouched("migrate vm1"+b.Destination(), 1, "vm1 is not running (")
	a.untouched("resume vm9", 1, `no domain "vm9"`)
}

func testNVDIMMStays(t *testing.T, a, b host) {
	vm1 := a.define(1, "pc", "", "")
	r := a.Report("attach vm1 --device nvdimm --size 4M").Region
	a.run(vm1)
	// The guest's QEMU could start on the destination, on a region that is in use there.
	theirs := Must(os.ReadFile(a.Path(r.Path)))
	copy(theirs[3<<20:], "another job's message")
	Check(t, os.WriteFile(b.Path(r.Path), theirs, 0o600), os.WriteFile(b.Path(r.InterlockPath()), Must(os.ReadFile(a.Path(r.InterlockPath()))), 0o600))
	defer os.Remove(b.Path(r.Path))
	defer os.Remove(b.Path(r.InterlockPath()))

	for _, err := range []error{a.MigrateTo(b.Daemon, vm1), a.DomainSave(vm1, filepath.Join(t.TempDir(), "image")), a.DomainManagedSave(vm1, 0), a.snapshot(vm1)} {
		shmtest.WantError(t, err, nil, "vpc", "xensock-v1-")
	}
	a.untouched("migrate vm1"+b.Destination(), 1, "vm1 has an NVDIMM", "shut it down to move it")
	if !bytes.Equal(Must(os.ReadFile(b.Path(r.Path))), theirs) {
		t.Error("the destination's region has been overwritten")
	}
}

func testLargerRegionOnQ35(t *testing.T, a, b host) {
	b.define(2, "pc", "", "")
	b.Run("attach vm2 --size 8M", 0)
	a.define(1, "q35", "", "")
	a.Run("attach vm1 --size 4M", 0)
	a.run(Must(a.DomainLookupByName("vm1")))
	a.untouched("migrate vm1 --dry-run"+b.Destination(), 0, "next-boot", "It had 4 MiB in group default, and the region has 8 MiB")
}

func testResizeByDrain(t *testing.T, a, _ host) {
	vm1, vm2 := a.define(1, "pc", "", a.obliging()), a.define(2, "pc", "", "")
	old := a.Report("attach vm1 vm2 --size 1M").Region
	a.run(vm1)

	// vm1 has let go by the time that vm2 is found to hold on.
	a.run(vm2)
	a.Run("resize --size 2M --timeout 2s", 1, "cannot take the old region from vm2", "were undone")
	a.mentions(4, filepath.Base(old.Path), vm1, vm2)
	a.mentions(0, "drained", vm1)
	Check(t, a.DomainDestroy(vm2))

	r := a.Report("resize --size 2M").Region
	a.mentions(4, filepath.Base(r.Path)+"' role='peer'>\n      <model type='ivshmem-plain'/>\n      <size unit='M'>2<", vm1, vm2)
	a.mentions(4, "<shmem", vm1, vm2)
	a.mentions(0, "drained", vm1)
	if files := Must(filepath.Glob(a.Path("xensock-v1-*"))); len(files) != 1 || a.marks(r, vm1) {
		t.Errorf("it is still drained, or there are %v", files)
	}
}

func testPutBack(t *testing.T, a, b host) {
	vm1, r := a.withPmem()
	before := b.state()
	a.untouched("migrate vm1"+b.Destination()+" --migrateuri unix://"+b.Dir+"/missing/socket", 1, "cannot migrate vm1", "everything was put back")
	if b.state() != before || a.marks(r, vm1) {
		t.Errorf("a mark is left, or on the destination %s", b.state())
	}

	a.populate(r)
	a.untouched("drain vm1 --dry-run", 0, "drained", `would have to let go: in "vm1"`)
	out := a.untouched("migrate vm1 --timeout 300ms"+b.Destination(), 1, `still held by in "vm1"`, "gave up after 300ms", "everything was put back")
	drained := func() bool { return a.marks(r, vm1) }
	if strings.Contains(out, "vm2") || drained() {
		t.Errorf("its neighbour is blamed, or it is still drained: %s", out)
	}

	draining, wait := a.Begin("drain vm1 --timeout 1h")
	Eventually(t, "it is marked", drained)
	a.Run("resume vm1", 1, "another xsctl is draining")
	Check(t, draining.Signal(os.Interrupt))
	wait(1, "interrupt", "everything was put back")
	if drained() {
		t.Error("it is still drained")
	}
}

func testAnotherTool(t *testing.T, a, b host) {
	vm1, r := a.withPmem()
	a.Run("drain vm1", 0, "Drained vm1")
	a.untouched("drain vm1", 0, "drained")
	a.untouched("attach vm1", 1, "vm1 is drained")

	// The note outlives a save.
	Check(t, a.DomainManagedSave(vm1, 0))
	a.run(vm1)
	a.untouched("resume vm1 --dry-run", 0, "resumed")
	a.Run("resume vm1", 0, "resumed")
	a.mentions(0, "drained", vm1)
	if a.marks(r, vm1) {
		t.Error("a mark is left")
	}

	// Its XML is not edited, so it arrives with the other host's file.
	a.Run("drain vm1", 0)
	Check(t, a.MigrateTo(b.Daemon, vm1))
	m := b.Move("resume vm1")
	if d := m.Devices[0]; d.Live != virt.NextBoot || d.Config != virt.Attached || d.Region.Change != virt.Created || d.Region.Size != r.Size {
		t.Errorf("%+v", m)
	}
	b.mentions(1, m.Devices[0].Region.Path, vm1)
	if !a.marks(r, vm1) {
		t.Error("the drain left no mark")
	}
	a.Run("resume "+m.UUID, 0, "not on this host")
	if a.marks(r, vm1) {
		t.Error("a mark is left")
	}
}

func testNoAnswer(t *testing.T, a, _ host) {
	vm1 := a.start(a.define(1, "pc", "", ""))
	r := a.Report("attach vm1 --size 1M").Region
	Check(t, a.DomainResume(vm1))
	a.Run("drain vm1 --timeout 100ms", 1, "has not let go of the device", "it stays drained")
	a.mentions(1, `region group="default" device="ivshmem" size="1048576"`, vm1)
	a.untouched("resume vm1 --dry-run", 0, "would first have to let go")
	a.untouched("resume vm1 --timeout 100ms", 1, "has not let go of, and still may", "xsctl drain vm1", "shut it down")
	if !a.marks(r, vm1) {
		t.Error("it may use a device that it may still lose")
	}

	// The guest obeys at last.
	old := regexp.MustCompile(`(?s)<shmem.*?</shmem>`).FindString(a.xml(vm1))
	_, wait := a.Begin("resume vm1 --timeout 1h")
	a.askToEject(vm1, old)
	wait(0, "default  attached")
	a.mentions(2, "<shmem", vm1)
	a.mentions(0, "drained", vm1)
	if a.marks(r, vm1) {
		t.Error("it is still drained")
	}
}

func testUnplugRefused(t *testing.T, a, _ host) {
	vm1 := a.define(1, "pc", "", `<controller type="pci" model="pci-root"><target hotplug="off"/></controller>`)
	r := a.Report("attach vm1 --size 1M").Region
	a.run(vm1)
	a.Run("drain vm1", 1, "refuses to unplug", "xsctl resume vm1")
	a.Run("resume vm1", 0, "resumed")
	a.mentions(2, "<shmem", vm1)
	if a.marks(r, vm1) {
		t.Error("it is still drained")
	}
}

func testNote(t *testing.T, a, _ host) {
	vm1 := a.start(a.define(1, "pc", "", ""))
	const note = `<drained><region group="red" device="ivshmem" size="1048576"/><region group="blue" device="ivshmem" size="2097152"/></drained>`
	Check(t, a.DomainSetMetadata(vm1, int32(libvirt.DomainMetadataElement), libvirt.OptString{note},
		libvirt.OptString{"x"}, libvirt.OptString{"https://github.com/xensock/xensock/drained/1"}, libvirt.DomainAffectLive))
	a.Run("detach vm1 --group red", 0, "detached")
	a.untouched("resume vm1 --dry-run", 0, "created (2 MiB, ivshmem")
	a.Run("resume vm1", 0, "blue   attached  unchanged")
	a.mentions(1, "<shmem", vm1)
	a.mentions(0, "drained", vm1)
}

func testStaleMarks(t *testing.T, a, _ host) {
	vm1, r := a.withPmem()
	vm2 := a.define(2, "pc", roomForPmem, a.obliging())
	a.Run("attach vm2", 0)
	a.run(vm2)
	a.Run("drain vm1", 0)
	a.Run("drain vm2", 0)
	await := a.Watch("")
	await("connected")
	Check(t, a.DomainDestroy(vm1))
	if e := await("unmarked"); e.Domain != "vm1" || a.marks(r, vm1) || !a.marks(r, vm2) {
		t.Errorf("after %+v, vm1 is marked or vm2 is not", e)
	}
}
