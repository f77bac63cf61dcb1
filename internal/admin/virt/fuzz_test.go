package virt

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

// These only parse: no daemon is called, and no region is made.

var soundRegion = Region{Group: "web", Path: shmDir + "/xensock-v1-0123456789abcdef-web", Device: grant.Pmem, Size: 64 << 20, Mode: 0o600}

// expectHarmless is for a need that has passed its check, and would become files.
func expectHarmless(t *testing.T, n Need) {
	if path := newPath(n.Group); filepath.Dir(path) != shmDir || groupOf(path) != n.Group || filepath.Dir(Store("state").file(n.Group)) != "state" ||
		n.Size < 1<<20 || n.Size > 64<<30 || n.Size&(n.Size-1) != 0 {
		t.Errorf("%+v has passed", n)
	}
}

func FuzzRequest(f *testing.F) {
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		var r, again Request
		if json.Unmarshal(input, &r) != nil || r.Check() != nil {
			return
		}
		for _, n := range r.Needs {
			expectHarmless(t, n)
		}
		Check(t, json.Unmarshal(Must(json.Marshal(r)), &again))
		if !reflect.DeepEqual(again, r) || r.Version != requestVersion {
			t.Errorf("%+v came back as %+v", r, again)
		}
	}, Must(json.Marshal(Request{Version: requestVersion, Action: actionPrepare, Needs: []Need{{Group: "web", Device: grant.Pmem, Size: 64 << 20}}})))
}

func FuzzDomainsNeeds(f *testing.F) {
	noted := func(needs []Need) string {
		return strings.Replace(string(Must(xml.Marshal(drainRecord{Needs: needs}))), "<drained", `<drained xmlns="`+drainNamespace+`"`, 1)
	}
	domainWith := func(text string) *domain {
		return &domain{live: &libvirtxml.Domain{
			Devices:         &libvirtxml.DomainDeviceList{}, // libvirt always lists some
			Metadata:        &libvirtxml.DomainMetadata{XML: text},
			QEMUCommandline: &libvirtxml.DomainQEMUCommandline{Args: []libvirtxml.DomainQEMUCommandlineArg{{Value: text}}},
		}}
	}
	// The input is both the domain's note and an argument of its QEMU.
	fuzzkit.Fuzz(f, func(t *testing.T, text string) {
		d := domainWith(text)
		needs := slices.DeleteFunc(d.needs(d.live), func(n Need) bool { return n.check() != nil })
		for _, n := range needs {
			expectHarmless(t, n)
		}
		if again := domainWith(noted(needs)).drainedRegions(); !slices.Equal(again, needs) {
			t.Errorf("%+v came back as %+v", needs, again)
		}
	}, noted([]Need{{Group: "web", Device: grant.Pmem, Size: 64 << 20, Interlock: true}, {Group: "db", Device: grant.Ivshmem, Size: 1 << 20}}), soundRegion.QEMUArgs()[1])
}

func FuzzRecord(f *testing.F) {
	store := Store(f.TempDir())
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		Check(t, os.WriteFile(store.file("web"), input, 0o600))
		r, found, err := store.load("web")
		if found == (err != nil) || err != nil && !strings.Contains(err.Error(), store.file("web")) || found && (filepath.Dir(r.Path) != shmDir || r.Group != "web" || r.Mode > 0o777) {
			t.Errorf("%+v, %v, %v", r, found, err)
		}
	}, Must(json.Marshal(record{recordVersion, soundRegion})))
}

func FuzzURI(f *testing.F) {
	fuzzkit.Fuzz(f, func(t *testing.T, uri string) {
		if a, err := ParseURI(uri); err == nil && (len(a.sockets) == 0 || a.uri != "qemu:///system" && a.uri != "qemu:///session") {
			t.Errorf("%+v", a)
		}
		// What the destination is told must lead to its own daemon, and no host may pass for an option of ssh.
		if d, err := ParseDestination(uri, ""); err == nil && (Second(ParseURI(d.localURI)) != nil || d.xsctl != nil && d.xsctl[len(d.xsctl)-4] != "--") {
			t.Errorf("%+v", d)
		}
	}, "qemu:///system", "qemu+unix:///session?socket=/a/socket", "qemu+ssh://user@host.invalid:22/system?keyfile=key")
}
