// Package machine tells which machine, and which boot of it, a process runs on.
package machine

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
)

// A tree is the directory that holds /proc and /sys.
type tree string

const running tree = "/"

// BootID returns the random number that the kernel drew when it started.
func BootID() ([16]byte, error) { return running.bootID() }

// UUID returns the UUID that the firmware reports, which outlasts a reboot.
// Most kernels show it only to root, and QEMU gives none without -uuid.
func UUID() ([16]byte, bool) { return running.uuid() }

// Hypervisor returns "qemu", "xen", "other" or "none". It is a guess from what
// sysfs shows: a hypervisor that brings no firmware tables passes for "none".
func Hypervisor() string { return running.hypervisor() }

// ParseUUID reads 32 hexadecimal digits, with or without hyphens.
func ParseUUID(s string) ([16]byte, error) {
	b, err := hex.DecodeString(strings.ReplaceAll(s, "-", ""))
	if err != nil || len(b) != 16 {
		return [16]byte{}, fmt.Errorf("%q is not a UUID: write 32 hexadecimal digits, as in 6f1c0a52-93be-4d07-8a41-2c5e7b90d3f8", s)
	}
	return [16]byte(b), nil
}

// FormatUUID prints id as the kernel and libvirt do.
func FormatUUID(id [16]byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

func (t tree) read(name string) (string, error) {
	b, err := os.ReadFile(filepath.Join(string(t), name))
	return string(bytes.TrimSpace(b)), err
}

func (t tree) bootID() ([16]byte, error) {
	s, err := t.read("proc/sys/kernel/random/boot_id")
	if err != nil {
		return [16]byte{}, advice.For(fmt.Errorf("cannot read the boot ID: %w", err), "mount /proc", os.ErrNotExist)
	}
	id, err := ParseUUID(s)
	if err != nil {
		return id, fmt.Errorf("cannot read the boot ID: %w", err)
	}
	return id, nil
}

func (t tree) uuid() ([16]byte, bool) {
	s, _ := t.read("sys/class/dmi/id/product_uuid") // What cannot be read is no UUID.
	id, err := ParseUUID(s)
	if err != nil {
		return [16]byte{}, false
	}
	// Machines that share a placeholder would take each other for their own
	// previous boot.
	switch FormatUUID(id) {
	case "00000000-0000-0000-0000-000000000000",
		"ffffffff-ffff-ffff-ffff-ffffffffffff",
		"03000200-0400-0500-0006-000700080009":
		return [16]byte{}, false
	}
	return id, true
}

func (t tree) hypervisor() string {
	// A file that cannot be read is only one clue less.
	kind, _ := t.read("sys/hypervisor/type")
	vendor, _ := t.read("sys/class/dmi/id/sys_vendor")
	product, _ := t.read("sys/class/dmi/id/product_name")
	if kind == "xen" || vendor == "Xen" {
		return "xen"
	}
	// Clouds put their own name in the tables, but keep QEMU's fw_cfg device.
	_, err := os.Stat(filepath.Join(string(t), "sys/bus/acpi/devices/QEMU0002:00"))
	if err == nil || vendor == "QEMU" || product == "KVM" {
		return "qemu"
	}
	if kind != "" {
		return "other"
	}
	for _, clue := range []string{"Virtual", "VMware", "BHYVE", "Cloud Hypervisor", "Google Compute Engine"} {
		if strings.Contains(vendor+" "+product, clue) {
			return "other"
		}
	}
	return "none"
}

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

// AllowedCPUs returns the numbers of the CPUs that the calling thread may use, in order.
func AllowedCPUs() ([]int, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}
