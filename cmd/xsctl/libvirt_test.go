//go:build guests && long

package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/virt"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/virttest"
)

// A host has domains with no operating system, whose CPUs never run.
type host struct {
	*virttest.Daemon
	virttest.Xsctl
	t *testing.T
}

const roomForPmem = `<maxMemory slots="1" unit="M">512</maxMemory><cpu><numa><cell id="0" cpus="0-1" memory="32" unit="M"/></numa></cpu>`

// domainXML gives vm1 and vm2 the UUIDs of the guests in the abandoned region. Unless more says
// otherwise, a domain has room for the second CPU that an emulated guest needs.
func domainXML(n int, machine, more, devices string) string {
	if !strings.Contains(more, "<vcpu") {
		more += `<vcpu current="1">2</vcpu>`
	}
	return fmt.Sprintf(`<domain type="qemu"><name>vm%d</name><uuid>%02[1]d000000-0000-0000-0000-000000000000</uuid><memory unit="M">32</memory>%[3]s
		<os><type arch="x86_64" machine="%[2]s">hvm</type></os><features><acpi/></features>
		<devices><memballoon model="none"/>%[4]s</devices></domain>`, n, machine, more, devices)
}

func (h host) define(n int, machine, more, devices string) libvirt.Domain {
	return Must(h.DomainDefineXML(domainXML(n, machine, more, devices)))
}

func (h host) start(d libvirt.Domain) libvirt.Domain {
	return Must(h.DomainCreateWithFlags(d, uint32(libvirt.DomainStartPaused)))
}

// xml returns the current and the saved definitions.
func (h host) xml(domains ...libvirt.Domain) (text string) {
	for _, d := range domains {
		text += Must(h.DomainGetXMLDesc(d, 0)) + Must(h.DomainGetXMLDesc(d, libvirt.DomainXMLInactive))
	}
	return text
}

func (h host) mentions(want int, text string, domains ...libvirt.Domain) {
	h.t.Helper()
	if xml := h.xml(domains...); strings.Count(xml, text) != want {
		h.t.Fatalf("want %q %d times in\n%s", text, want, xml)
	}
}

func (h host) state() string {
	domains, _, err := h.ConnectListAllDomains(1, 0)
	Check(h.t, err)
	slices.SortFunc(domains, func(a, b libvirt.Domain) int { return strings.Compare(a.Name, b.Name) })
	// libvirt keeps the element that held a drain's note.
	return fmt.Sprint(strings.ReplaceAll(h.xml(domains...), "  <metadata/>\n", ""), Must(h.Store.Regions()), Must(filepath.Glob(h.Path("xensock-v1-*"))))
}

// untouched runs a command that must change neither domains nor regions.
func (h host) untouched(args string, status int, phrases ...string) string {
	h.t.Helper()
	before := h.state()
	out := h.Run(args, status, phrases...)
	if after := h.state(); after != before {
		h.t.Fatalf("xsctl %s changed\n%s\nto\n%s", args, before, after)
	}
	return out
}

// populate makes a region look as if vm1 and vm2 were using it.
func (h host) populate(r *virt.RegionReport) {
	data, at := Must(os.ReadFile(abandoned(h.t))), int64(0)
	if r.Device == grant.Pmem {
		const pages = 512
		at = 2 << 20
		binary.LittleEndian.PutUint64(data[8:], pages|(1<<32-1-pages)<<32)
	}
	file := Must(os.OpenFile(h.Path(r.Path), os.O_WRONLY, 0))
	Check(h.t, Second(file.WriteAt(data, at)))
	Check(h.t, file.Close())
}

func TestLibvirt(t *testing.T) {
	t.Parallel()
	daemon := virttest.Start(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, host)
	}{
		{"attach and detach", testAttach}, {"groups", testGroups}, {"q35", testQ35}, {"pmem", testPmem},
		{"roll-back", testRollBack}, {"host reboot", testReboot}, {"printed devices", testPrinted},
		{"watch", testWatch}, {"watch with pmem", testWatchPmem}, {"watch, dry", testWatchDryRun},
		{"an odd domain", testOddDomain}, {"a user's edits", testUsersEdits}, {"NVDIMM", testNVDIMM}, {"RHEL guest", testRedHatGuest},
		{"one emulated CPU", testOneEmulatedCPU}, {"another mode", testAnotherMode},
		{"sizes", testSizes}, {"resize", testResize}, {"a former region", testFormerRegion}, {"interrupted resize", testInterruptedResize},
		{"doctor and status", testDoctorOnTheHost}, {"doctor of memory devices", testDoctorOfMemoryDevices},
		{"QEMU without the device", testMissingDevice},
	} {
		t.Run(test.name, func(t *testing.T) {
			defer daemon.DestroyAll()
			test.run(t, host{daemon, daemon.Xsctl(t, "../../build/bin/xsctl"), t})
		})
	}
}

func testAttach(t *testing.T, h host) {
	vm1, vm2 := h.start(h.define(1, "pc", "", "")), h.define(2, "pc", "", "")
	original := h.xml(vm2)
	h.untouched("attach vm1 vm2 --dry-run", 0, "Dry run", "created", "attached")
	h.untouched("attach vm1 vm9", 1, `no domain "vm9"`)
	h.untouched("attach vm1,vm2", 1, "put spaces between names")
	if run([]string{"attach", "vm1\r", "--dry-run", "--connect", h.URI, "--state-dir", string(h.Store)}, io.Discard, t.Output()) != 0 {
		t.Error("a name from a file with Windows line ends is not found")
	}
	h.untouched("attach vm1 --size 3M", 1, "the next is 4 MiB")
	h.untouched("detach vm1", 0, "unchanged")

	r := h.Report("attach vm1 02000000-0000-0000-0000-000000000000 vm1 --size 2M")
	if got := fmt.Sprintf("%s %s %v", r.Region.Change, r.Region.Device, r.Domains); !regexp.MustCompile(`^created ivshmem \[{vm1 \S+ attached attached} {vm2 \S+ none attached}\]$`).MatchString(got) {
		t.Error(got)
	}
	if info := Must(os.Stat(r.Region.Path)); info.Mode() != 0o600 || info.Size() != 2<<20 || !status(t, r.Region.Path).Formatted {
		t.Errorf("%v, %d bytes", info.Mode(), info.Size())
	}
	h.mentions(4, fmt.Sprintf("<shmem name='%s' role='peer'>", filepath.Base(r.Region.Path)), vm1, vm2)
	h.untouched("attach vm1 vm2", 0, "unchanged (2 MiB")
	h.untouched("attach vm1 --size 4M", 1, "already has a region of 2 MiB")
	h.untouched("detach vm2 vm1", 1, "vm1 is not running its CPUs", "--next-boot")
	h.untouched("detach vm2 --dry-run", 0, "detached", "unchanged (2 MiB")

	h.Run("detach vm1 vm2 --next-boot", 0, "vm1 keeps the device until it is shut down", "unchanged (2 MiB")
	h.mentions(1, "<shmem", vm1, vm2)
	Check(t, h.DomainDestroy(vm1))
	h.untouched("detach vm1 --dry-run", 0, "removed")
	h.Run("detach vm1", 0, "removed")
	if _, err := os.Stat(r.Region.Path); err == nil || h.xml(vm2) != original || len(Must(h.Store.Regions())) > 0 {
		t.Error("something is left")
	}
}

func testGroups(t *testing.T, h host) {
	vm1, vm2 := h.define(1, "pc", "", ""), h.define(2, "pc", "", "")
	blue, red := h.Report("attach --group blue vm1 --size 1M").Region, h.Report("attach --group red vm1 vm2 --size 1M").Region
	h.mentions(0, filepath.Base(blue.Path), vm2)
	h.untouched("detach --group bleu vm2", 0, "vm2 is not in group bleu, but in group red")
	h.Run("detach --group blue vm1 vm2", 0, "removed")
	h.mentions(4, filepath.Base(red.Path), vm1, vm2)
	h.mentions(4, "<shmem", vm1, vm2)

	// To a host with other records, these domains have come from elsewhere.
	other := host{h.Daemon, h.Daemon.Xsctl(t, "../../build/bin/xsctl"), t}
	other.untouched("attach --group red vm1", 1, "not this host's region", "xsctl detach --group red vm1")
	other.Run("detach --group red vm1", 0, "detached", "Group red has no record", "delete "+red.Path)
	if other.Report("attach --group red vm1 --size 1M").Region.Path == red.Path {
		t.Error("two hosts chose one name")
	}
}

func testQ35(t *testing.T, h host) {
	vm1 := h.define(1, "q35", "", "")
	original := h.xml(vm1)
	h.start(vm1)
	h.Run("attach vm1 --size 1M", 0, "next-boot", "vm1 gets the device when it is next shut down and started", "It is a pc-q35")
	Check(t, h.DomainDestroy(vm1))
	h.mentions(2, "<shmem", h.start(vm1))

	// libvirt could now plug one in, but the guest would have no address for it.
	h.mentions(2, "'pcie-to-pci-bridge'", vm1)
	h.Run("attach vm1 --group second", 0, "next-boot", "no address space for a region that it did not boot with")
	h.mentions(3, "<shmem", vm1)
	Check(t, h.DomainDestroy(vm1))
	h.Run("detach vm1", 0, "removed")
	h.Run("detach vm1 --group second", 0, "removed")
	h.isAsItWas(vm1, original)

	Must(h.DomainCreateXML(domainXML(2, "q35", "", ""), libvirt.DomainStartPaused))
	h.untouched("attach vm2", 1, "vm2 is transient, and is a pc-q35")
	h.start(h.define(3, "pc", "", ""))
	h.untouched("attach vm3 --size 2G --dry-run", 0, "next-boot", "only 1 GiB of regions that it did not boot with")
}

func (h host) isAsItWas(d libvirt.Domain, original string) {
	h.t.Helper()
	if now := h.xml(d); now != original {
		h.t.Errorf("%s was\n%s\nand is\n%s", d.Name, original, now)
	}
}

// hasMemoryDevices checks what a running QEMU has of one model.
func (h host) hasMemoryDevices(d libvirt.Domain, model string, want int) {
	h.t.Helper()
	out := Must(h.QEMUDomainMonitorCommand(d, `{"execute":"query-memory-devices"}`, 0))
	if strings.Count(out, `"type":"`+model+`"`) != want {
		h.t.Errorf("%s should have %d of %s: %s", d.Name, want, model, out)
	}
}

func testPmem(t *testing.T, h host) {
	const theirs = `<description>a &amp; b
		c</description><metadata><x:note xmlns:x="urn:x">&lt;kept&gt;</x:note></metadata>
		<commandline xmlns="http://libvirt.org/schemas/domain/qemu/1.0"><arg value="-device"/><arg value="pci-testdev,addr=0x1e"/><env name="A" value="b"/></commandline>`
	vm1, vm2 := h.define(1, "pc", `<vcpu current="2">4</vcpu>`, ""), h.define(2, "q35", roomForPmem+theirs, "")
	original1, original2 := h.xml(vm1), h.xml(vm2)
	h.start(vm1)
	h.untouched("attach vm1 vm2 --device PMEM --dry-run", 0, "next-boot")
	h.Run("attach vm1 vm2 --device pmem", 0, "vm1 gets the device when it is next shut down")
	h.mentions(1, "<maxMemory slots='1' unit='KiB'>98304<", vm1)
	h.mentions(1, "cpus='0-3' memory='32768'", vm1)
	h.mentions(2, "<maxMemory slots='1' unit='KiB'>524288<", vm2)
	h.untouched("attach vm1 vm2", 0, "next-boot")
	h.Run("attach vm2 --device pmem --group more --size 512M", 0)
	Check(t, h.DomainDestroy(vm1))
	h.start(vm1)
	h.start(vm2)

	// libvirt's own form of the device would not outlive this.
	h.Kill()
	h.Resume()
	h.hasMemoryDevices(vm1, "virtio-pmem", 1)
	h.hasMemoryDevices(vm2, "virtio-pmem", 2)
	h.Run("detach vm1 vm2", 0, "vm2 keeps the device until it is shut down, because virtio-pmem cannot be unplugged", "unchanged (64 MiB")
	Check(t, h.DomainDestroy(vm1), h.DomainDestroy(vm2))
	h.Run("detach vm1", 0, "removed")
	h.hasMemoryDevices(h.start(vm2), "virtio-pmem", 1)
	Check(t, h.DomainDestroy(vm2))
	h.Run("detach vm2 --group more", 0, "removed")
	h.isAsItWas(vm1, original1)
	h.isAsItWas(vm2, original2)
}

// edit changes a definition as with virsh edit.
func (h host) edit(d libvirt.Domain, oldNew ...string) {
	Must(h.DomainDefineXML(strings.NewReplacer(oldNew...).Replace(Must(h.DomainGetXMLDesc(d, libvirt.DomainXMLInactive)))))
}

// testOddDomain has settings that a NUMA cell and maxMemory must fit in with.
func testOddDomain(t *testing.T, h host) {
	const odd = `<vcpu current="3">8</vcpu><currentMemory>20000</currentMemory><memoryBacking><source type="memfd"/><access mode="shared"/></memoryBacking>
		<cpu><topology sockets="2" cores="2" threads="2"/></cpu>`
	vm1 := Must(h.DomainDefineXML(strings.Replace(domainXML(1, "q35", odd, ""), `<memory unit="M">32`, `<memory>33333`, 1)))
	original := h.xml(vm1)
	h.Run("attach vm1 --device pmem --size 4M", 0)
	h.Run("attach vm1 --device nvdimm --size 8M --group other", 0)
	h.hasMemoryDevices(h.start(vm1), "virtio-pmem", 1)
	h.hasMemoryDevices(vm1, "nvdimm", 1)
	Check(t, h.DomainDestroy(vm1))
	h.Run("detach vm1", 0)
	h.Run("detach vm1 --group other", 0)
	h.isAsItWas(vm1, original)
}

func testUsersEdits(t *testing.T, h host) {
	vm1 := h.define(1, "q35", "", "")
	h.Run("attach vm1 --device pmem", 0)
	h.edit(vm1, "32768", "65536")
	if _, err := h.DomainCreateWithFlags(vm1, 0); err == nil {
		t.Fatal("it has started with no room for its region")
	}
	h.Run("attach vm1", 0, "attached")
	Check(t, h.DomainDestroy(h.start(vm1)))

	// The user comes to rely on both the bridge and the room.
	h.edit(vm1, "</devices>", `<watchdog model="i6300esb"/></devices>`, "slots='1'", "slots='4'")
	h.Run("detach vm1", 0, "removed")
	h.mentions(0, "xensock", vm1)
	for _, kept := range []string{"<memory unit='KiB'>65536", "slots='4'", "<numa>", "'pcie-to-pci-bridge'", "i6300esb"} {
		h.mentions(2, kept, vm1)
	}
	h.start(vm1)
}

func testNVDIMM(t *testing.T, h host) {
	vm1, vm2 := h.define(1, "q35", "", ""), h.define(2, "pc", "", "")
	original := h.xml(vm1)
	r := h.Report("attach vm1 vm2 --device nvdimm --size 4M").Region
	h.Run("attach vm1 --device nvdimm --size 4M --group a_group_with_the_longest_name_ok", 0, "cannot be migrated")
	h.untouched("attach vm1 vm2", 0, "unchanged (4 MiB, nvdimm")
	h.untouched("status", 0, "Device  nvdimm")
	h.mentions(0, "<shmem", vm1, vm2)

	// As after a reboot of the host.
	Check(t, os.Remove(r.Path), os.Remove(r.InterlockPath()))
	region(t, "restore --state-dir "+string(h.Store), 0, "created (4 MiB, nvdimm")
	h.hasMemoryDevices(h.start(vm1), "nvdimm", 2)
	h.hasMemoryDevices(h.start(vm2), "nvdimm", 1)
	h.untouched("drain vm2", 1, "vm2 has an NVDIMM")

	h.Run("detach vm1", 0, "nvdimm cannot be unplugged")
	Check(t, h.DomainDestroy(vm1))
	h.hasMemoryDevices(h.start(vm1), "nvdimm", 1)
	Check(t, h.DomainDestroy(vm1))
	h.Run("detach vm1 --group a_group_with_the_longest_name_ok", 0, "removed")
	h.isAsItWas(vm1, original)

	Must(h.DomainDefineXML(strings.Replace(domainXML(3, "pc", "", ""), "<acpi/>", "", 1)))
	h.untouched("attach vm3", 1, "vm3 has no ACPI")
}

func testRedHatGuest(t *testing.T, h host) {
	const rocky = `<metadata><o:libosinfo xmlns:o="http://libosinfo.org/xmlns/libvirt/domain/1.0"><o:os id="http://rockylinux.org/rocky/9"/></o:libosinfo></metadata>`
	h.define(1, "pc", "", "")
	h.define(2, "pc", rocky, "")
	h.Run("attach vm1 --device pmem", 0)
	h.untouched("attach vm2", 1, "vm2 runs RHEL or a rebuild", "--device pmem")
	h.Run("attach vm2 --device pmem", 0, "has no driver for virtio-pmem")
}

func testRollBack(t *testing.T, h host) {
	// The full bus of vm2 shows only once both definitions have been changed.
	h.define(1, "q35", "", "")
	h.FillBus(h.start(h.define(2, "pc", "", "")))
	h.untouched("attach vm1 vm2", 1, "cannot plug the device into vm2", "--next-boot", "were undone")

	// A guest with no operating system never answers a request to unplug.
	vm3 := h.start(h.define(3, "pc", "", ""))
	r := h.Report("attach vm1 vm3 --size 1M").Region
	Check(t, h.DomainResume(vm3))
	h.untouched("detach vm1 vm3 --timeout 1s", 1, "has not let go of the device in 1s", "were undone")
	Check(t, os.WriteFile(r.Path, make([]byte, 100), 0o600))
	h.untouched("detach vm3", 1, "cannot tell whether vm3 uses the region", "--force")
}

func testReboot(t *testing.T, h host) {
	vm1 := h.define(1, "pc", roomForPmem, "")
	regions := []*virt.RegionReport{h.Report("attach vm1 --size 2M --mode 0660").Region, h.Report("attach vm1 --group b --size 4M --device pmem").Region}
	h.Kill()
	Check(t, os.Remove(regions[0].Path), os.Remove(regions[1].Path), os.Remove(regions[1].InterlockPath()))
	region(t, "restore --state-dir "+string(h.Store), 0, "created (2 MiB, ivshmem", "created (4 MiB, pmem")
	h.hasInterlockFile(regions[1])
	h.Resume()
	h.start(vm1)
	for _, r := range regions {
		if s := Must(grant.InspectRegion(r.Path)); !s.Formatted || s.Device != r.Device || s.Size != r.Size || virt.Mode(Must(os.Stat(r.Path)).Mode()) != r.Mode {
			t.Errorf("%+v for %+v", s, r)
		}
	}
}

func testOneEmulatedCPU(t *testing.T, h host) {
	h.define(1, "pc", "<vcpu>1</vcpu>", "")
	h.untouched("attach vm1", 1, "vm1 is emulated with one CPU", `<vcpu current="1">2</vcpu>`, "--device ivshmem")
	h.Run("attach vm1 --device ivshmem", 0, "attached", "vm1 is emulated with one CPU")
}

func testAnotherMode(t *testing.T, h host) {
	h.define(1, "pc", "", "")
	h.Run("attach vm1 --size 1M", 0)
	h.untouched("attach vm1 --mode 0660 --dry-run", 0, "and mode 0600. The change affects all")
	h.Run("attach vm1 --mode 0660", 0, "mode 0660)", "and mode 0600. The change affects all")
	if out := h.untouched("attach vm1 --mode 0660", 0); strings.Contains(out, "The change") {
		t.Error(out)
	}
}

func testPrinted(t *testing.T, h host) {
	elements := regexp.MustCompile(`(?s)<.*>`)
	for i, kind := range []string{"ivshmem", "pmem"} {
		flags := " --size 4M --device " + kind + " --group " + kind
		inDomain, inDevices := "", elements.FindString(h.Run("attach --print libvirt"+flags, 0))
		if kind == "pmem" {
			inDomain, inDevices = inDevices, ""
		}
		h.cannotLeave(h.start(h.define(i+1, "pc", roomForPmem+inDomain, inDevices)))
		h.Run(fmt.Sprintf("detach vm%d --next-boot --group %s", i+1, kind), 0, "detached")
	}
	h.DestroyAll()
	h.define(1, "pc", "", "")
	h.untouched("detach vm1 --group pmem", 0, "The region stays")
	h.untouched("attach --print qemu --group pmem --size 8M", 1, "choose another --group")
}

func testWatch(t *testing.T, h host) {
	vm1 := h.start(h.define(1, "pc", "", ""))
	vm2 := Must(h.DomainCreateXML(domainXML(2, "pc", "", ""), libvirt.DomainStartPaused))
	r := h.Report("attach vm1 vm2 --size 1M").Region
	h.populate(r)
	Check(t, h.DomainResume(vm1))
	h.untouched("detach vm1", 1, "vm1 has processes on the region")
	Check(t, h.DomainSuspend(vm1))

	// Both are paused throughout a restart, and one is transient.
	await := h.Watch("")
	await("connected")
	h.Kill()
	await("disconnected")
	h.Resume()
	await("connected")
	Check(t, h.DomainDestroy(vm2))
	e := await("reclaimed")
	if s := status(t, r.Path); e.Domain != "vm2" || len(s.Guests) != 1 || s.Guests[0].Held != 32<<10 {
		t.Fatalf("%+v and %+v", e, s)
	}

	// The other dies while nobody can report it.
	pid := Must(strconv.Atoi(string(Must(os.ReadFile(h.Dir + "/libvirt/qemu/run/vm1.pid")))))
	h.Kill()
	Check(t, syscall.Kill(pid, syscall.SIGKILL))
	h.Resume()
	if e, s := await("reclaimed"), status(t, r.Path); e.Domain != "vm1" || e.Freed != 32<<10 || s.Free != s.Usable {
		t.Fatalf("%+v and %+v", e, s)
	}
}

func testWatchPmem(t *testing.T, h host) {
	vm1 := h.define(1, "pc", roomForPmem, "")
	r := h.Report("attach vm1 --device pmem --size 4M").Region
	h.RemoveInterlocks(vm1)
	h.start(vm1)
	h.populate(r)
	await := h.Watch("")
	if e := await("kept"); !strings.Contains(e.Message, `"vm2" gave no UUID that libvirt knows`) {
		t.Fatal(e)
	}
	Check(t, h.DomainManagedSave(vm1, 0))
	if e := await("kept"); e.Domain != "vm1" {
		t.Fatal(e)
	}
	// It will start from its image, which still has the device.
	if kept := h.Report("detach vm1"); kept.Region.Change != virt.Unchanged || kept.Domains[0].Live != virt.NextBoot {
		t.Fatalf("%+v", kept)
	}
	Check(t, h.DomainDestroy(h.start(vm1)))
	if e, s := await("reclaimed"), status(t, r.Path); e.Domain != "vm1" || e.Freed != 16<<10 || len(s.Guests) != 1 {
		t.Fatalf("%+v and %+v", e, s)
	}
}

func testWatchDryRun(t *testing.T, h host) {
	h.define(1, "pc", "", "")
	r := h.Report("attach vm1 --size 1M").Region
	h.populate(r)
	if e := h.Watch("--dry-run")("reclaimed"); !strings.Contains(e.Message, "would reclaim its 32 KiB") || len(status(t, r.Path).Guests) != 2 {
		t.Error(e)
	}
}

// forgetDevices edits libvirt's note of what QEMU can do, which it believes.
func (h host) forgetDevices(pattern string) {
	h.DestroyAll()
	h.Kill()
	for _, path := range Must(filepath.Glob(h.Dir + "/cache/libvirt/qemu/cache/capabilities/*")) {
		lacking := regexp.MustCompile(`<flag name='(`+pattern+`)'/>`).ReplaceAll(Must(os.ReadFile(path)), nil)
		Check(h.t, os.WriteFile(path, lacking, 0o600))
	}
	h.Resume()
}

func testMissingDevice(t *testing.T, h host) {
	h.define(1, "pc", "", "")
	h.forgetDevices("ivshmem-plain|virtio-pmem-pci")
	vm1 := h.define(1, "pc", "", "")
	h.untouched("attach vm1 --device ivshmem --dry-run", 1, "qemu-system-x86_64, has no ivshmem-plain device", "--device nvdimm")
	h.untouched("attach vm1 --device pmem", 1, "has no virtio-pmem device")
	h.Run("attach vm1", 0, "created (64 MiB, nvdimm", "cannot be migrated")
	h.hasMemoryDevices(h.start(vm1), "nvdimm", 1)
	h.untouched("doctor --ompi-info=", 0, "qemu-system-x86_64 can carry a region only on nvdimm", "64 MiB for nvdimm")

	h.forgetDevices("nvdimm")
	h.define(1, "pc", "", "")
	h.untouched("attach vm1", 1, "has no nvdimm device (install a build that has it)")
}
