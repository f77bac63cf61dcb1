//go:build guests && long

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/internal/admin/doctor"
	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/shm/region/device"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/shmtest"
)

// obliging returns a floppy for a pc machine, whose boot sector lets go of each PCI device that
// the host asks for, through QEMU's registers for ACPI hot-plug.
func (h host) obliging() string {
	image := make([]byte, 1440<<10)
	copy(image, []byte{
		0xfb,             // sti
		0xf4,             // again: hlt, until the timer ticks
		0xba, 0x04, 0xae, // mov dx, 0xae04
		0x66, 0xed, // in eax, dx: the slots that are asked for
		0xb2, 0x08, // mov dl, 0x08
		0x66, 0xef, // out dx, eax: eject the first of them
		0xeb, 0xf4, // jmp again
	})
	copy(image[510:], []byte{0x55, 0xaa})
	path := filepath.Join(h.t.TempDir(), "floppy")
	Check(h.t, os.WriteFile(path, image, 0o600))
	return `<disk type="file" device="floppy"><source file="` + path + `"/><target dev="fda"/><readonly/><boot order="1"/></disk>`
}

// run starts a domain with its CPUs running.
func (h host) run(d libvirt.Domain) libvirt.Domain { return Must(h.DomainCreateWithFlags(d, 0)) }

func (h host) snapshot(d libvirt.Domain) error {
	description := fmt.Sprintf(`<domainsnapshot><memory snapshot="external" file="%s/memory"/></domainsnapshot>`, h.t.TempDir())
	return Second(h.DomainSnapshotCreateXML(d, description, uint32(libvirt.DomainSnapshotCreateNoMetadata)))
}

// cannotLeave checks that libvirt refuses each way of copying a guest's memory on one host.
func (h host) cannotLeave(d libvirt.Domain) {
	h.t.Helper()
	shmtest.WantError(h.t, h.DomainSave(d, filepath.Join(h.t.TempDir(), "image")), nil, "shmem")
	shmtest.WantError(h.t, h.DomainManagedSave(d, 0), nil, "shmem")
	shmtest.WantError(h.t, h.snapshot(d), nil, "shmem")
}

func (h host) hasInterlocks(d libvirt.Domain, live, config int) {
	h.t.Helper()
	if len(h.Interlocks(d, 0)) != live || len(h.Interlocks(d, libvirt.DomainXMLInactive)) != config {
		h.t.Fatalf("want %d and %d interlocks in\n%s", live, config, h.xml(d))
	}
}

func (h host) hasInterlockFile(r *virt.RegionReport) {
	h.t.Helper()
	path := h.Path(r.InterlockPath())
	info := Must(os.Stat(path))
	if virt.Mode(info.Mode()) != r.Mode || info.Size() != device.InterlockSize || !bytes.HasPrefix(Must(os.ReadFile(path)), []byte(device.InterlockMarker)) {
		h.t.Errorf("%s has mode %v and %d bytes, or no marker", path, info.Mode(), info.Size())
	}
}

// missingInterlocks returns the number of regions that status and doctor both find unguarded.
func (h host) missingInterlocks() int {
	h.t.Helper()
	var s render.SnapshotJSON
	Check(h.t, json.Unmarshal([]byte(h.Run("status --json", 0)), &s))
	exit := 0
	if s.Domains[0].Drained {
		exit = 1
	}
	var d render.DoctorJSON
	Check(h.t, json.NewDecoder(strings.NewReader(h.Run("doctor --json --ompi-info=", exit))).Decode(&d))
	named := slices.DeleteFunc(d.Checks, func(c doctor.Check) bool {
		return c.Name != "interlock" || c.Subject != "vm1" || c.Cure != "run xsctl attach --group default vm1"
	})
	if len(named) != len(s.Domains[0].MissingInterlocks) {
		h.t.Fatalf("doctor finds %+v, and status %+v", named, s.Domains)
	}
	return len(named)
}

func testInterlock(t *testing.T, a, b host) {
	vm1, r := a.withPmem()
	a.hasInterlockFile(r)
	a.cannotLeave(vm1)
	shmtest.WantError(t, a.MigrateTo(b.Daemon, vm1), nil, "shmem")

	a.Run("drain vm1", 0)
	a.hasInterlocks(vm1, 0, 1)
	if a.missingInterlocks() != 0 {
		t.Error("the drain is reported as a missing interlock")
	}
	image := filepath.Join(t.TempDir(), "image")
	Check(t, a.snapshot(vm1), a.DomainSave(vm1, image), a.DomainRestore(image), a.DomainReset(vm1, 0))
	if !a.marks(r, vm1) {
		t.Error("it has no interlock, and may use the region")
	}
	a.Run("resume vm1", 0)
	a.untouched("resume vm1", 0)
	a.hasInterlocks(vm1, 1, 1)
	a.cannotLeave(vm1)

	// A guest that is stopped while it is drained starts with its interlock.
	a.Run("drain vm1", 0)
	Check(t, a.DomainDestroy(vm1))
	a.cannotLeave(a.run(vm1))
	a.Run("resume vm1", 0)
	a.hasInterlocks(vm1, 1, 1)

	// The guest keeps the region until it is shut down, and so the interlock too.
	a.Run("detach vm1", 0)
	a.hasInterlocks(vm1, 1, 0)
	a.Run("drain vm1", 0)
	a.Run("resume vm1", 0)
	a.hasInterlocks(vm1, 1, 0)
	Check(t, a.DomainDestroy(vm1))
	a.Run("detach vm1", 0, "removed")
	if left := Must(filepath.Glob(a.Path("*"))); len(left) > 0 {
		t.Errorf("%q is left", left)
	}
}

// relayed returns the arguments of xsctl migrate, with a filter for the requests to this host.
func (h host) relayed(filter string) string {
	args, xsctl, _ := strings.Cut(h.Destination(), " --remote-xsctl ")
	script := filepath.Join(h.t.TempDir(), "relay")
	Check(h.t, os.WriteFile(script, []byte("#!/bin/sh\n"+filter+" | "+xsctl+` "$@"`), 0o700))
	return args + " --remote-xsctl " + script
}

func testInterlockOnArrival(t *testing.T, a, b host) {
	vm1, _ := a.withPmem()
	b.define(2, "pc", roomForPmem, "")
	there := b.Report("attach vm2 --device pmem --size 4M").Region
	a.untouched("migrate vm1"+b.relayed(`sed 's/,"interlock":true//'`), 1, "would not give the guest an interlock")

	a.untouched("migrate vm1"+b.Destination()+" --migrateuri unix://"+b.Dir+"/missing/socket", 1, "everything was put back")
	if b.marks(there, vm1) {
		t.Error("a mark is left on the destination")
	}

	a.Run("migrate vm1"+b.relayed(`grep -v '"action":"resume"'`), 1, "has been migrated, but not resumed")
	b.hasInterlocks(vm1, 0, 1)
	if !b.marks(there, vm1) {
		t.Error("it has no interlock, and may use the region")
	}
	b.Run("resume vm1", 0, "resumed")
	b.cannotLeave(vm1)
	if b.marks(there, vm1) {
		t.Error("it is still drained")
	}

	// This stands for a definition that another tool has made from the drained guest.
	b.Run("drain vm1", 0)
	b.RemoveInterlocks(vm1)
	b.Run("resume vm1", 0, "resumed  attached")
	b.hasInterlocks(vm1, 1, 1)
}

// askToEject gives up a PCI device on behalf of a guest that has no operating system.
func (h host) askToEject(d libvirt.Domain, element string) {
	const hmp = 1
	slot := Must(strconv.ParseUint(regexp.MustCompile(`slot='(\w+)'`).FindStringSubmatch(element)[1], 0, 5))
	Must(h.QEMUDomainMonitorCommand(d, fmt.Sprintf("o /w 0xae08 %#x", 1<<slot), hmp))
}

// eject also waits until libvirt has noticed.
func (h host) eject(d libvirt.Domain, element string) {
	h.askToEject(d, element)
	Eventually(h.t, "the device is gone", func() bool { return !strings.Contains(h.xml(d), element) })
}

func testLateUnplugging(t *testing.T, a, _ host) {
	vm1 := a.define(1, "pc", roomForPmem, "")
	r := a.Report("attach vm1 --device pmem --size 4M").Region
	a.run(vm1)
	a.Run("drain vm1 --timeout 100ms", 1, "has not let go of the device", "it stays drained")
	if !a.marks(r, vm1) {
		t.Error("it may use the region, and may still lose its interlock")
	}
	a.Run("resume vm1", 0, "resumed")
	a.hasInterlocks(vm1, 2, 1)

	// The next drain takes both, and one is gone before it is asked for.
	interlocks := a.Interlocks(vm1, 0)
	_, wait := a.Begin("drain vm1 --timeout 1h")
	Eventually(t, "the drain has come to the interlocks", func() bool { return strings.Contains(a.xml(vm1), `interlock="true"`) })
	a.eject(vm1, interlocks[1])
	a.eject(vm1, interlocks[0])
	wait(0, "Drained vm1")
}

func testNoSlotForInterlock(t *testing.T, a, _ host) {
	vm1, r := a.withPmem()
	a.Run("drain vm1", 0)
	a.FillBus(vm1)
	a.untouched("resume vm1", 1, "cannot resume vm1", "stay on TCP")
	if !a.marks(r, vm1) {
		t.Error("it has no interlock, and may use the region")
	}
}

func testWatchKeepsDrained(t *testing.T, a, _ host) {
	vm1, r := a.withPmem()
	vm2 := a.define(2, "pc", roomForPmem, a.obliging())
	a.Run("attach vm2", 0)
	a.run(vm2)
	a.Run("drain vm1", 0)
	a.Run("drain vm2", 0)
	Check(t, a.DomainManagedSave(vm1, 0))
	await := a.Watch("")
	await("connected")
	image := filepath.Join(t.TempDir(), "image")
	Check(t, a.DomainSave(vm2, image))
	if e := await("unmarked"); e.Domain != "vm2" {
		t.Errorf("%+v", e)
	}
	Check(t, a.DomainRestore(image))
	if e := await("marked"); e.Domain != "vm2" || !a.marks(r, vm1) || !a.marks(r, vm2) {
		t.Errorf("after %+v, a guest without an interlock may use the region", e)
	}
	a.Run("resume vm2", 0)
	a.cannotLeave(vm2)
	if a.marks(r, vm2) {
		t.Error("it is still drained")
	}
}

func testWithoutInterlock(t *testing.T, a, b host) {
	vm1 := a.define(1, "pc", roomForPmem, a.obliging())
	r := a.Report("attach vm1 --device pmem --size 4M").Region
	a.RemoveInterlocks(vm1)
	Check(t, os.Remove(a.Path(r.InterlockPath())))
	a.start(vm1)
	a.Run("status", 0, "paused, no interlock")

	// It is drained and migrated without the guest's help.
	r = &a.Move("migrate vm1" + b.Destination()).Devices[0].Region
	b.untouched("resume vm1", 0, "vm1 has no interlock")
	Check(t, os.Remove(b.Path(r.InterlockPath())))
	if b.missingInterlocks() != 1 {
		t.Error("it is not named")
	}
	b.untouched("attach vm1 --dry-run", 0, "attached  attached")
	b.Run("attach vm1", 0, "attached  attached")
	b.untouched("attach vm1", 0, "unchanged  unchanged")
	b.hasInterlocks(vm1, 1, 1)
	b.hasInterlockFile(r)
	b.cannotLeave(vm1)
	if b.missingInterlocks() != 0 {
		t.Error("it is still named")
	}
}

func testWithoutInterlockOnQ35(t *testing.T, a, _ host) {
	printed := a.Run("attach --print libvirt --device pmem --size 4M", 0)
	vm1 := a.start(a.define(1, "q35", roomForPmem+printed[strings.Index(printed, "<commandline"):], ""))
	a.Run("attach vm1", 0, "next-boot  attached", "gets its interlock when it is next shut down")
	if a.missingInterlocks() != 1 {
		t.Error("the running guest is not named")
	}
	Check(t, a.DomainDestroy(vm1))
	a.cannotLeave(a.start(vm1))
}
