//go:build guests

package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// Guests boot with the printed arguments in test/e2e.

// printed returns the standard output of attach --print, for a region that lasts for the test.
func printed(t *testing.T, args string) string {
	out, errs, exit := look(t, "attach --size 4M --print "+args)
	if exit != 0 {
		t.Fatalf("status %d: %s", exit, errs)
	}
	t.Cleanup(func() {
		for _, word := range strings.FieldsFunc(out, func(r rune) bool { return strings.ContainsRune(", =\n", r) }) {
			if strings.HasPrefix(word, "/dev/shm/") {
				Check(t, os.Remove(word))
			}
		}
	})
	return out
}

// startsAndStays checks that QEMU starts with the device and 4 GiB, and refuses to migrate.
func startsAndStays(t *testing.T, args, model string) {
	t.Helper()
	qemu := exec.Command("qemu-system-x86_64", strings.Fields("-nodefaults -S -display none -monitor stdio -m 4096 "+args)...)
	qemu.Stdin = strings.NewReader("info memory_size_summary\ninfo qtree\ninfo memory-devices\nmigrate exec:true\nquit\n")
	out, err := qemu.CombinedOutput()
	has := func(phrase string) bool { return strings.Contains(string(out), phrase) }
	refusals := []string{"Migration is disabled", "does not support live migration"}
	if err != nil || !has("base memory: 4294967296") || !has("dev: "+model) && !has("["+model+"]") || !slices.ContainsFunc(refusals, has) {
		t.Errorf("%s: %v\n%s", args, err, out)
	}
}

var printedModels = map[string]string{"ivshmem": "ivshmem-plain", "pmem": "virtio-pmem-pci", "nvdimm": "nvdimm"}

func TestPrintedForQEMUWorksBesideAPlainSize(t *testing.T) {
	for kind, model := range printedModels {
		one, other := printed(t, "QEMU --device "+kind), printed(t, "qemu --group other --device "+kind)
		startsAndStays(t, "-machine pc "+one, model)
		startsAndStays(t, "-machine q35 "+one+other, model)
	}
}

func TestPrintedForProxmoxFitsBothMachineTypes(t *testing.T) {
	// These have Proxmox's bridge pci.2, and devices in the first and last slot that it uses there.
	const (
		taken  = " -device virtio-rng-pci,bus=pci.2,addr=0x1 -device virtio-rng-pci,bus=pci.2,addr=0x18 "
		i440fx = "-machine pc -device pci-bridge,id=pci.2,chassis_nr=2,bus=pci.0,addr=0x1f"
		q35    = "-machine q35 -device i82801b11-bridge,id=pcidmi,addr=0x1e -device pci-bridge,id=pci.2,chassis_nr=3,bus=pcidmi,addr=0x3"
	)
	for kind, model := range printedModels {
		args, isOption := strings.CutPrefix(printed(t, "proxmox --device "+kind), "args: ")
		if !isOption || strings.Count(args, "\n") != 1 {
			t.Fatalf("want one line for the option args: %q", args)
		}
		startsAndStays(t, i440fx+taken+args, model)
		startsAndStays(t, q35+taken+args, model)
	}
}
