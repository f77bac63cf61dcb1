package virt

import (
	"strings"
	"testing"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/sys/machine"
	. "github.com/xensock/xensock/internal/testkit"
)

func TestTheDeviceSuitsTheHostAndTheGuests(t *testing.T) {
	const intel, amd = grant.Ivshmem, grant.Pmem
	for _, c := range []struct {
		guests       guestTraits
		cached, want grant.Device
	}{
		{guestTraits{}, intel, grant.Ivshmem},
		{guestTraits{}, amd, grant.Pmem},
		{guestTraits{redHat: true}, intel, grant.Ivshmem},
		{guestTraits{redHat: true}, amd, grant.NVDIMM},
		{guestTraits{redHat: true, secureBoot: true}, intel, grant.NVDIMM},
		{guestTraits{lacks: []grant.Device{grant.Pmem}}, intel, grant.Ivshmem},
		{guestTraits{lacks: []grant.Device{grant.Pmem}}, amd, grant.NVDIMM},
		{guestTraits{lacks: []grant.Device{grant.Ivshmem}}, intel, grant.NVDIMM},
	} {
		if got := c.guests.choose(c.cached); got != c.want {
			t.Errorf("%+v, where %s is cached: %s", c.guests, c.cached, got)
		}
	}
}

func TestIvshmemIsRefusedWhereItIsUncached(t *testing.T) {
	d := domain{config: &libvirtxml.Domain{Type: "kvm"}}
	r := Region{Group: "blue", Device: grant.Ivshmem}
	Check(t, d.canUse(r, machine.CPU{Intel: true}))
	err := d.canUse(r, machine.CPU{})
	if err == nil || !strings.Contains(err.Error(), "too slowly") {
		t.Errorf("on AMD: %v", err)
	}
}

func TestTheSizeGrowsWithTheCPUs(t *testing.T) {
	for _, c := range []struct {
		cpus []int
		mib  int64
	}{
		{nil, 64}, {[]int{1}, 64}, {[]int{7, 7}, 64}, {[]int{8, 8}, 128}, {[]int{16}, 256}, {[]int{16, 16}, 256},
		{[]int{64, 64}, 1024}, {[]int{32, 32, 32, 32}, 1024}, {[]int{4096, 4096}, 64 << 10},
	} {
		if got := SizeFor(c.cpus) >> 20; got != c.mib {
			t.Errorf("%v: %d MiB", c.cpus, got)
		}
	}
}

func TestWhatARunningGuestHasAnAddressFor(t *testing.T) {
	const (
		acpi   = `<features><acpi/></features>`
		pc     = `<controller type="pci" model="pci-root"/>`
		bridge = `<controller type="pci" model="pcie-to-pci-bridge"/>`
		half   = `<shmem name="other"><size unit="M">512</size></shmem>`
	)
	for _, c := range []struct {
		features, devices string
		mib, had          int64
		obstacle          string
	}{
		{acpi, pc, 1024, 0, ""},
		{acpi, pc, 2048, 0, "only 1 GiB"},
		{acpi, pc, 2048, 2048, ""},
		{acpi, pc + half, 512, 0, ""},
		{acpi, pc + half, 1024, 0, "only 1 GiB"},
		{acpi, pc + half, 1024, 512, ""},
		{"", pc, 1, 0, "no ACPI"},
		{acpi, bridge, 64, 0, "did not boot with"},
		{acpi, bridge, 64, 64, ""},
		{acpi, bridge, 128, 64, "did not boot with"},
		{acpi, "", 64, 64, "no pcie-to-pci-bridge"},
	} {
		d := domain{live: new(libvirtxml.Domain)}
		Check(t, d.live.Unmarshal(`<domain><os><type>hvm</type></os>`+c.features+`<devices>`+c.devices+`</devices></domain>`))
		got := d.plugObstacle(c.mib<<20, c.had<<20)
		if !strings.Contains(got, c.obstacle) || (got == "") != (c.obstacle == "") {
			t.Errorf("%+v: %q", c, got)
		}
	}
}
