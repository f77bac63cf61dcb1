package machine

import (
	"regexp"
	"strings"
)

// A CPU is what an x86 processor tells of itself. Any other gives the zero CPU.
type CPU struct {
	Intel bool
	// Virtual is set under any hypervisor, even one that [Hypervisor] cannot see.
	Virtual bool
	// Emulated is set for QEMU's own models without KVM. It shows through Xen too.
	Emulated bool
}

// Processor describes this machine's CPU.
func Processor() CPU { return running.processor() }

var intel = regexp.MustCompile(`(?m)^vendor_id\s*: GenuineIntel$`)

func (t tree) processor() CPU {
	// A file that cannot be read is only one clue less.
	cpu, _ := t.read("proc/cpuinfo")
	clocks, _ := t.read("sys/devices/system/clocksource/clocksource0/available_clocksource")
	return CPU{
		Intel:   intel.MatchString(cpu),
		Virtual: strings.Contains(cpu, " hypervisor"),
		// KVM may use one of QEMU's models as well, but then brings its clock.
		Emulated: strings.Contains(cpu, "QEMU TCG CPU") || strings.Contains(cpu, "QEMU Virtual CPU") && !strings.Contains(clocks, "kvm-clock"),
	}
}
