package main

import (
	"runtime"
	"strings"
	"testing"
)

func TestMistakesNameTheirCure(t *testing.T) {
	for args, want := range map[string]string{
		"run":                                               `give one after "--"`,
		"run --guests 0 -- true":                            "1 or more",
		"run --cpus many -- true":                           "whole number",
		"run --hosts 3 -- true":                             "at least as many guests as hosts",
		"run --memory 512 -- true":                          "512 B of memory: give it at least 256 MiB",
		"run --memory 0 -- true":                            "above zero",
		"run --memory lots -- true":                         "64KiB",
		"run --region-size 3M -- true":                      "use 2 MiB or 4 MiB",
		"run --accel hvf -- true":                           "use auto, kvm, tcg or nested-kvm",
		"run --accel nested-kvm --hypervisor xen -- true":   "choose QEMU as the hypervisor",
		"run --memory-device dax -- true":                   "use ivshmem, pmem or nvdimm",
		"run --gests 3 -- true":                             "see xsvm run --help",
		"run --hypervisor kvm -- true":                      "use qemu or xen",
		"run --guest-type hvm -- true":                      "use pv or pvh",
		"run --hypervisor xen --region-size 1M -- true":     "leave out --region-size",
		"run --hypervisor XEN --memory-device PMEM -- true": "leave out --memory-device",
		"rum":          "Did you mean",
		"agent":        `use "xsvm run"`,
		"rsh vm2 true": "only inside a guest",
	} {
		var stdout, stderr strings.Builder
		status := execute(strings.Fields(args), nil, &stdout, &stderr)
		if runtime.GOARCH != "amd64" && strings.Contains(stderr.String(), "need an x86-64 host") {
			continue
		}
		if status != statusFailed || stdout.Len() > 0 || !strings.Contains(stderr.String(), want) {
			t.Errorf("xsvm %s: status %d, output %q, error %q; want %q", args, status, &stdout, &stderr, want)
		}
	}
}
