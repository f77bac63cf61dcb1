package vmtest

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// dom0CPUs is 1 because emulated CPUs spin while they wait for each other,
	// which on a busy machine makes a boot several times as long.
	dom0CPUs = 1
	// dom0 boots more slowly with more memory, so it gets only a base amount,
	// and some for each guest's back ends.
	dom0BaseMemory = 384 << 20
	backendMemory  = 48 << 20
	// xenMemory is for Xen itself, and domainOverhead for each guest's page
	// tables, grant table and so on.
	xenMemory      = 128 << 20
	domainOverhead = 32 << 20
	// maxHostCPUs bounds the threads of one QEMU. Beyond it, guests share CPUs.
	maxHostCPUs = 32
)

var xenArgs = []string{
	"console=com1", "com1=115200", "loglvl=warning",
	"no_timer_check", // which fails on a busy host
	fmt.Sprintf("dom0_max_vcpus=%d", dom0CPUs), "dom0_vcpus_pin",
	// The rest save time under emulation.
	"bootscrub=off", "spec-ctrl=no", "xpti=no", "pv-l1tf=no", "smep=no", "smap=no", "no-real-mode", "edd=off",
}

var (
	xenKernelArgs = slices.Concat(kernelArgs, []string{"console=hvc0"})
	dom0Args      = slices.Concat(xenKernelArgs, []string{"ipv6.disable=1"})
	// With Xen's own clock on an emulated CPU, every look at the time is a system
	// call, and Open MPI looks in its progress loop.
	domUArgs = slices.Concat(xenKernelArgs, []string{"clocksource=tsc", "tsc=reliable"})
)

// Dom0 returns the control domain of a simulated host, counting from 0, or nil
// unless the hypervisor is Xen. It sees the same files as the guests, has xl and
// xenstore-* on its PATH, and has no address. Its Console includes Xen's, and
// killing or pausing it does the same to the whole host.
func (c *Cluster) Dom0(host int) *Guest {
	if c.cfg.Hypervisor != Xen {
		return nil
	}
	return c.hosts[host]
}

// hostCPUs is the number of CPUs of a simulated host: its own, and those for its guests.
func (c Config) hostCPUs(host int) int { return min(dom0CPUs+c.guestsOn(host)*c.CPUs, maxHostCPUs) }

// xenHostArgs are the arguments that make a QEMU boot Xen.
func xenHostArgs(dom0 *Guest, w wiring) qemuArgs {
	cfg := dom0.cluster.cfg
	guests := int64(cfg.guestsOn(dom0.Host))
	dom0Memory := dom0BaseMemory + guests*backendMemory
	var args qemuArgs
	args.add("-smp", "%d,sockets=1,cores=%[1]d,threads=1", cfg.hostCPUs(dom0.Host))
	args.add("-m", "%dB", xenMemory+dom0Memory+guests*(cfg.Memory+domainOverhead))
	args.add("-kernel", "%s", dom0.cluster.image.xen.Hypervisor)
	args.add("-append", "dom0_mem=%dM,max:%[1]dM %s", dom0Memory>>20, strings.Join(slices.Concat(xenArgs, cfg.XenArgs), " "))
	// These are multiboot modules, whose paths end at the first space.
	args.add("-initrd", "%s %s,%s", w.kernel, escapeOption(strings.Join(dom0Args, " ")), w.initramfs)
	return args
}
