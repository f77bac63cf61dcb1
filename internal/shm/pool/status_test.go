package pool

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/procstatus"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/sys/kmod"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

func shown(why string) string {
	encoded := procstatus.Status{Links: []procstatus.Row{{Peer: "rank 1 on vm2", TCP: 1, Why: why}}}.Encode()
	return Must(procstatus.Decode(encoded)).Links[0].Why
}

func TestAStatusKeepsTheCuresOfBothEnds(t *testing.T) {
	withPmem := device.Finder{PCI: t.TempDir()}
	WriteFiles(t, withPmem.PCI, map[string]string{"pmem/vendor": "0x1af4", "pmem/device": "0x105b"})
	slow := shm.Memory{Path: "/sys/bus/pci/devices/0000:00:11.0/resource2", Mapping: shm.MappedDevMem, Speed: 80e6, Ordinary: 15000e6}
	noModules := withPmem
	noModules.Modules = kmod.Tree(filepath.Join(t.TempDir(), "5.14.0-362.24.1.el9_3.x86_64"))
	WriteFiles(t, string(noModules.Modules), map[string]string{"modules.dep": "", "modules.builtin": ""})
	reasons := []error{Second(noModules.List()), Second(device.Finder{}.List()), Second(withPmem.List()), slow.Check()}
	for _, own := range reasons {
		for _, peer := range reasons {
			why := fmt.Sprintf("%v; rank 1 on vm2 says: %v", own, peer)
			if got := shown(why); got != why {
				t.Errorf("%q is shown as %q", why, got)
			}
		}
	}
}

func TestAnOverlongReasonKeepsItsCauseAndCure(t *testing.T) {
	const cause, cure = "cannot open region /", " (echo 8192 > limit && try again)"
	got := shown(cause + strings.Repeat("é", 3000) + cure)
	middle := strings.TrimSuffix(strings.TrimPrefix(got, cause), cure)
	if strings.Trim(middle, "?") != " ... " {
		t.Errorf("got %q", got)
	}
}
