package virt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/sys/machine"
	. "github.com/xensock/xensock/internal/testkit"
)

func refuses(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want %q", err, phrase)
	}
}

func TestURIs(t *testing.T) {
	t.Setenv("XDG_RUNTIME_DIR", "/r")
	for uri, want := range map[string]string{
		"qemu:///system":                "{qemu:///system [/run/libvirt/virtqemud-sock /run/libvirt/libvirt-sock]}",
		"qemu:///system\r\n":            "{qemu:///system [/run/libvirt/virtqemud-sock /run/libvirt/libvirt-sock]}",
		"qemu:///session":               "{qemu:///session [/r/libvirt/virtqemud-sock /r/libvirt/libvirt-sock]}",
		"qemu+unix:///system?socket=/s": "{qemu:///system [/s]}",
	} {
		if got := fmt.Sprint(Must(ParseURI(uri))); got != want {
			t.Errorf("%s: %s", uri, got)
		}
	}
	refuses(t, Second(ParseURI("qemu+ssh://host.invalid/system")), "run xsctl there")
	for _, uri := range []string{"", "xen:///system", "qemu+tcp:///system", "qemu:///embed", "%"} {
		refuses(t, Second(ParseURI(uri)), "not a URI")
	}
}

func TestTheDeviceIsOneThatIsCached(t *testing.T) {
	for cpu, want := range map[machine.CPU]grant.Device{{Intel: true}: grant.Ivshmem, {}: grant.Pmem} {
		if kvm, emulated := cachedDevice(cpu, true), cachedDevice(cpu, false); kvm != want || emulated != grant.Ivshmem {
			t.Errorf("%+v: %s under KVM, %s emulated", cpu, kvm, emulated)
		}
	}
}

func TestSecureBootMeansPmem(t *testing.T) {
	for firmware, want := range map[string]grant.Device{
		``:                       grant.Ivshmem,
		`<loader secure="yes"/>`: grant.Pmem,
		`<loader secure="yes"/><firmware><feature enabled="no" name="enrolled-keys"/></firmware>`: grant.Ivshmem,
		`<type machine="pc-q35-7.2"/>`:                                                                grant.Pmem,
		`<type machine="pc-q35-7.2"/><loader secure="no"/>`:                                           grant.Ivshmem,
		`<type machine="pc-q35-7.2"/><firmware><feature enabled="no" name="secure-boot"/></firmware>`: grant.Ivshmem,
		`<type machine="pc-i440fx-7.2"/>`:                                                             grant.Ivshmem,
		`<firmware><feature enabled="no" name="enrolled-keys"/></firmware>`:                           grant.Ivshmem,
		`<firmware><feature enabled="yes" name="enrolled-keys"/></firmware>`:                          grant.Pmem,
	} {
		var def libvirtxml.Domain
		Check(t, def.Unmarshal(`<domain><os firmware="efi">`+firmware+"</os></domain>"))
		o := Options{Store: Store(t.TempDir()), Group: DefaultGroup}
		spec := RegionSpec{guests: guestTraits{secureBoot: (&domain{config: &def}).mayEnforceSecureBoot()}}
		if got := Must(spec.plan(o, currentOwner(), false, new(Notes))).Device; got != want {
			t.Errorf("%s: %s", firmware, got)
		}
		spec.Device = grant.Ivshmem
		report := newReport(true)
		got := Must(spec.plan(o, currentOwner(), false, &report.Notes)).Device
		if warned := len(report.Notes) > 0; got != grant.Ivshmem || warned != (want == grant.Pmem) {
			t.Errorf("%s, with ivshmem asked for: %s, %q", firmware, got, report.Notes)
		}
	}
}

func TestQEMUsUser(t *testing.T) {
	var caps libvirtxml.Caps
	Check(t, caps.Unmarshal(`<capabilities><host><secmodel><model>selinux</model><baselabel type="kvm">u:r:t:s0</baselabel></secmodel>
		<secmodel><model>dac</model><baselabel type="kvm">+107:+108</baselabel></secmodel></host></capabilities>`))
	own := &libvirtxml.Domain{SecLabel: []libvirtxml.DomainSecLabel{{Model: "apparmor", Label: "x"}, {Model: "dac", Label: "root:+5"}}}
	usual, special := Must(ParseOwner(dacLabel(caps.Host, &libvirtxml.Domain{}))), Must(ParseOwner(dacLabel(caps.Host, own)))
	if usual != (Owner{107, 108}) || special != (Owner{0, 5}) {
		t.Error(usual, special)
	}
	private, shared := Region{Owner: usual, Mode: 0o600}, Region{Owner: usual, Mode: 0o660}
	if colleague := (Owner{9, 108}); private.opensTo(colleague) || !shared.opensTo(colleague) || shared.opensTo(Owner{9, 9}) {
		t.Error("opensTo disagrees with the modes")
	}
}

func TestAnInterruptionUndoesTheStepsTaken(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	var log string
	named := func(name string, undone error) step {
		return step{name, func() error {
			log += "+" + name
			if name == "b" {
				interrupt()
			}
			return nil
		}, func() error { log += "-" + name; return undone }}
	}
	refuses(t, apply(ctx, []step{named("a", nil), named("b", errors.New("stuck")), named("c", nil)}), "not undone: b: stuck")
	if log != "+a+b-b-a" {
		t.Error(log)
	}
}

// recorded returns a store with one region, in the form that version 1 wrote.
func recorded(t *testing.T, owner Owner) (s Store, path string) {
	s, path = Store(t.TempDir()), newPath("blue")
	t.Cleanup(func() { os.Remove(path) })
	const text = `{"version": 1, "group": "blue", "path": %q, "device": "ivshmem", "size_bytes": 1048576, "uid": %d, "gid": %d, "mode": "0660", "kept": false}`
	Check(t, os.WriteFile(filepath.Join(string(s), "blue.region.json"), fmt.Appendf(nil, text, path, owner.UID, owner.GID), 0o600))
	return s, path
}

func TestRestore(t *testing.T) {
	owner := currentOwner()
	if owner.UID == 0 {
		owner = Owner{107, 108}
	}
	s, path := recorded(t, owner)
	Check(t, os.WriteFile(s.file("a"), []byte(`{"version": 2, "mode": []}`), 0o600),
		os.WriteFile(s.file("b"), []byte(`{"version": 1, "group": "b", "device": "pmem", "mode": "0600", "path": "`+string(s)+`/elsewhere"}`), 0o600))
	for _, want := range []Change{Created, Unchanged} {
		regions, err := s.Restore()
		refuses(t, err, "a.region.json has version 2")
		refuses(t, err, "b.region.json is damaged")
		stat := Must(os.Stat(path)).Sys().(*syscall.Stat_t)
		if len(regions) != 1 || regions[0].Change != want || stat.Mode&0o777 != 0o660 || (Owner{int(stat.Uid), int(stat.Gid)}) != owner {
			t.Errorf("%+v, %+v", regions, stat)
		}
	}
	defer Must(s.lock(false))()
	refuses(t, Second(s.Restore()), "another xsctl")
}

func TestALinkInTheRegionsPlaceIsNotFollowed(t *testing.T) {
	for _, link := range []func(string, string) error{os.Symlink, os.Link} {
		s, path := recorded(t, currentOwner())
		target := path + ".target"
		defer os.Remove(target)
		Check(t, os.WriteFile(target, nil, 0o600), link(target, path))
		refuses(t, Second(s.Restore()), "delete it")
		if info := Must(os.Stat(target)); info.Size() != 0 || info.Mode() != 0o600 {
			t.Errorf("the target has %d bytes and mode %v", info.Size(), info.Mode())
		}
	}
}
