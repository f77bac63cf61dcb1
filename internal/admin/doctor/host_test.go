package doctor

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/admin/virt"
)

// hostWith returns a checker of a host whose one domain has a region of that kind.
func hostWith(emulator string, kind grant.Device) checker {
	r := inventory.Region{Record: &virt.Region{Device: kind}}
	r.Path, r.Device = "/region", kind
	domains := []virt.DomainInfo{{Name: "vm1", Emulator: emulator, Config: []string{r.Path}}}
	libvirt := &inventory.Libvirt{Inventory: virt.Inventory{Domains: domains}}
	return checker{Snapshot: inventory.Snapshot{Regions: []inventory.Region{r}, Libvirt: libvirt}, checks: new([]Check)}
}

func (e checker) findsFirst(t *testing.T, result Result, phrase string) {
	t.Helper()
	checks := *e.checks
	if len(checks) == 0 || checks[0].Result != result || !strings.Contains(checks[0].Detail+" "+checks[0].Cure, phrase) {
		t.Errorf("want %s with %q: %+v", result, phrase, checks)
	}
}

func TestQEMUNeedsOnlyTheDevicesInUse(t *testing.T) {
	exists := os.Args[0]
	redHat := []grant.Device{grant.Ivshmem, grant.Pmem}
	for _, c := range []struct {
		qemu   virt.QEMUInfo
		inUse  grant.Device
		result Result
		phrase string
	}{
		{virt.QEMUInfo{Path: exists, Lacks: redHat}, grant.NVDIMM, OK, "only on nvdimm"},
		{virt.QEMUInfo{Path: exists, Lacks: redHat}, grant.Pmem, Broken, "no virtio-pmem device"},
		{virt.QEMUInfo{Path: exists, Lacks: redHat[:1]}, grant.Pmem, Broken, "no ivshmem-plain device"},
		{virt.QEMUInfo{Lacks: virt.Devices}, grant.Pmem, Broken, "no device that can carry"},
		{virt.QEMUInfo{Path: "/no/qemu"}, grant.Ivshmem, Broken, "does not exist"},
	} {
		e := hostWith(exists, c.inUse)
		e.qemu(c.qemu)
		e.findsFirst(t, c.result, c.phrase)
	}
}

func TestConfinementWithoutARuleIsBroken(t *testing.T) {
	for _, c := range []struct {
		access virt.Access
		result Result
		phrase string
	}{
		{virt.Access{Models: []string{"apparmor"}}, OK, "apparmor"},
		{virt.Access{Models: []string{"apparmor"}, LacksRule: true}, Broken, "xsctl attach"},
		{virt.Access{Models: []string{"selinux"}, Err: errors.New("denied (mend the policy)")}, Broken, "denied mend the policy"},
	} {
		e := hostWith("", grant.Ivshmem)
		e.access(c.access)
		e.findsFirst(t, c.result, c.phrase)
	}
}
