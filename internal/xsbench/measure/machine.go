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
	h := hello{Version: version, Boot: boot, Machine: Machine{Host: host, Hypervisor: machine.Hypervisor()}.withClues(os.DirFS("/"))}
	if plan != nil {
		h.Verify, h.Compare = plan.Verify, plan.Compare
	}
	return h, errors.Join(hostErr, bootErr)
}

// withClues adds what an x86 processor tells. QEMU's own have names that show
// through Xen too. KVM may use one of those as well, but then brings its clock.
func (m Machine) withClues(root fs.FS) Machine {
	// A file that cannot be read is only one clue less.
	cpu, _ := fs.ReadFile(root, "proc/cpuinfo")
	clocks, _ := fs.ReadFile(root, "sys/devices/system/clocksource/clocksource0/available_clocksource")
	m.Emulated = bytes.Contains(cpu, []byte("QEMU TCG CPU")) ||
		bytes.Contains(cpu, []byte("QEMU Virtual CPU")) && !bytes.Contains(clocks, []byte("kvm-clock"))
	if m.Hypervisor == "none" && bytes.Contains(cpu, []byte(" hypervisor")) {
		m.Hypervisor = "other"
	}
	return m
}
