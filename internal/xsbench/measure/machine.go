package measure

import (
	"bytes"
	"errors"
	"io/fs"
	"os"

	"github.com/xensock/xensock/internal/machine"
)

// A Machine is where one end runs.
type Machine struct {
	Host       string `json:"host"`
	Hypervisor string `json:"hypervisor"`
	Emulated   bool   `json:"emulated"`
}

func newHello(plan *Plan) (hello, error) {
	host, hostErr := os.Hostname()
	boot, bootErr := machine.BootID()
	h := hello{Version: version, Boot: boot, Machine: Machine{host, machine.Hypervisor(), emulated(os.DirFS("/"))}}
	if plan != nil {
		h.Verify, h.Compare = plan.Verify, plan.Compare
	}
	return h, errors.Join(hostErr, bootErr)
}

// emulated knows QEMU's own x86 processors by name, which shows through Xen too.
// KVM may use that name as well, but then brings its clock.
func emulated(root fs.FS) bool {
	// A file that cannot be read is only one clue less.
	cpu, _ := fs.ReadFile(root, "proc/cpuinfo")
	clocks, _ := fs.ReadFile(root, "sys/devices/system/clocksource/clocksource0/available_clocksource")
	return bytes.Contains(cpu, []byte("QEMU TCG CPU")) ||
		bytes.Contains(cpu, []byte("QEMU Virtual CPU")) && !bytes.Contains(clocks, []byte("kvm-clock"))
}
