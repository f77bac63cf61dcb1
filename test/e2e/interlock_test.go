//go:build mpi && guests && long

package e2e

import (
	"path/filepath"
	"strings"

	"github.com/xensock/xensock/internal/shm/region/device"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/shmtest"
)

// checkInterlock shows that vm2, which is on a virtio-pmem region, cannot be saved, and that it
// makes nothing of its interlock.
func (m *migration) checkInterlock() {
	t, guest := m.t, m.Guests[1]
	shmtest.WantError(t, m.home.DomainManagedSave(m.vm2, 0), nil, "shmem")
	var interlock string
	Eventually(t, "the guest sees its interlock", func() bool {
		interlock = strings.TrimSpace(shell(t, guest, "grep -lx 0x1110 /sys/bus/pci/devices/*/device || true"))
		return interlock != ""
	})
	for _, command := range []string{"xsctl status", "xsctl region status", "xsctl doctor --ompi-info= || true"} {
		out := shell(t, guest, command)
		if !strings.Contains(out, "/dev/dax") || strings.Contains(out, filepath.Dir(interlock)) {
			t.Errorf("%s does not show the region alone:\n%s", command, out)
		}
	}
	if start := shmtest.Contents(t, m.home.region+".interlock")[:len(device.InterlockMarker)]; string(start) != device.InterlockMarker {
		t.Errorf("the interlock now starts with %q", start)
	}
}
