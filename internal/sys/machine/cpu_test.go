package machine

import "testing"

func TestProcessor(t *testing.T) {
	for _, c := range []struct {
		cpuinfo, clocks string
		want            CPU
	}{
		{"", "", CPU{}},
		{"vendor_id\t: AuthenticAMD\nmodel name\t: AMD EPYC", "tsc", CPU{}},
		{"vendor_id\t: HygonGenuine", "tsc", CPU{}},
		{"processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6", "tsc", CPU{Intel: true}},
		{"flags\t: sse2 hypervisor nx", "tsc", CPU{Virtual: true}},
		{"model name\t: QEMU TCG CPU version 2.5+", "tsc", CPU{Emulated: true}},
		{"model name\t: QEMU Virtual CPU version 2.5+", "xen tsc", CPU{Emulated: true}},
		{"model name\t: QEMU Virtual CPU version 2.5+", "kvm-clock tsc", CPU{}},
	} {
		files := map[string]string{"proc/cpuinfo": c.cpuinfo, "sys/devices/system/clocksource/clocksource0/available_clocksource": c.clocks}
		if got := treeOf(t, files).processor(); got != c.want {
			t.Errorf("%+v gave %+v", c, got)
		}
	}
}
