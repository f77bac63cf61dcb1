package virt

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

func TestDestinations(t *testing.T) {
	for _, c := range []struct{ uri, xsctl, want string }{
		{"qemu+ssh://b.invalid/system", "", "qemu:///system [ssh -- b.invalid xsctl receive]"},
		{"qemu+ssh://me@[::1]:22/session?keyfile=/k&socket=/s", "", "qemu:///session?socket=%2Fs [ssh -l me -p 22 -i /k -- ::1 xsctl receive]"},
		{"qemu+tls://me@b.invalid:16514/system", "", "qemu:///system [ssh -- b.invalid xsctl receive]"},
		{"qemu://b.invalid/system", "ssh b.invalid sudo xsctl", "qemu:///system [sh -c ssh b.invalid sudo xsctl receive]"},
	} {
		d := Must(ParseDestination(c.uri, c.xsctl))
		if got := fmt.Sprint(d.localURI, " ", d.xsctl); got != c.want {
			t.Errorf("%s: %s", c.uri, got)
		}
	}
	refuses(t, Second(ParseDestination("qemu:///system", "xsctl")), "names no other host")
	for _, uri := range []string{"b.invalid", "xen+ssh://b.invalid/system", "qemu+ssh://b.invalid", "%"} {
		refuses(t, Second(ParseDestination(uri, "")), "not a URI")
	}
}

func TestABadRequestIsRefused(t *testing.T) {
	refuses(t, Request{Version: 2}.Check(), "the same xsctl on both hosts")
	for want, need := range map[string]Need{
		"cannot name a group":  {Group: "../a", Device: grant.Pmem, Size: 4 << 20},
		"not a kind of device": {Group: "a", Device: "dimm", Size: 4 << 20},
		"said to have 0 bytes": {Group: "a", Device: grant.Pmem, Size: 0},
		"the next is 4 MiB":    {Group: "a", Device: grant.Pmem, Size: 1 << 20},
	} {
		refuses(t, Request{Version: requestVersion, Needs: []Need{need}}.Check(), want)
	}
}

func TestTheDestinationLearnsADomainsOwnLabel(t *testing.T) {
	host := libvirtxml.CapsHost{SecModel: []libvirtxml.CapsHostSecModel{{Name: "apparmor"}, {Name: "dac"}}}
	for label, want := range map[string][]confinement{
		`<seclabel type="dynamic" model="apparmor"><label>libvirt-1</label></seclabel>`: {{model: "apparmor"}},
		`<seclabel type="static" model="apparmor"><label>mine</label></seclabel>`:       {{"apparmor", "mine", true}},
		`<seclabel type="none" model="apparmor"/>`:                                      nil,
	} {
		d := domain{live: new(libvirtxml.Domain)}
		Check(t, d.live.Unmarshal(`<domain><devices><emulator>/opt/qemu</emulator></devices>`+label+`</domain>`))
		var arrived Request
		Check(t, json.Unmarshal(Must(json.Marshal(d.request())), &arrived))
		def := arrived.definition()
		if got := confinementsOf(host, def); !slices.Equal(got, want) || def.Devices.Emulator != "/opt/qemu" {
			t.Errorf("%s: %+v, %s", label, got, def.Devices.Emulator)
		}
	}
}
