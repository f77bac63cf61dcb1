package vmtest

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/xensock/xensock/internal/guest/agentproto"
	"github.com/xensock/xensock/internal/sys/tsc"
)

// rootTag is the 9p tag of the host's root.
const rootTag = "host"

// PCI slots. QEMU fills those below firstExtraSlot with the other devices.
const (
	firstExtraSlot  = 0x08
	regionSlot      = 0x10
	interlockSlot   = 0x1f
	maxExtraDevices = regionSlot - firstExtraSlot
)

var kernelArgs = []string{
	"quiet",
	"panic=-1",       // a panic reboots, and a reboot ends the machine
	"no_timer_check", // which fails on a busy host
	"tsc=reliable",   // a busy host would also demote the only fast clock
	// The rest shorten the boot under emulation.
	"mitigations=off", "rodata=off", "cryptomgr.notests",
	// An emulator translates a program again for each address at which it is loaded.
	"norandmaps",
}

// clockArgs tell an emulated kernel the rate of its time-stamp counter. On a busy
// host its own measurement can be many times too low, and its clock then runs as
// many times too fast. Under KVM or Xen, the hypervisor gives the rate.
func clockArgs(accel Accel) []string {
	if accel == KVM {
		return nil
	}
	return []string{fmt.Sprint("tsc_early_khz=", tsc.KHz())}
}

// emulatedCPU is x86-64-v2, which some distributions need. Emulated AVX is a loss.
const emulatedCPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand"

// amdVirtualization lets an emulated CPU run guests of its own, with nested paging.
const amdVirtualization = ",+svm,+npt"

// A wiring says where a QEMU finds what lies outside its machine.
type wiring struct {
	// These are back ends, as QEMU's options spell them.
	console, agent, monitor, network string
	// These are paths.
	root, work, kernel, initramfs, region string
	extraDevices                          []string
}

// interlockSize is that of the ivshmem device by which a guest with virtio-pmem knows that it cannot be migrated.
const interlockSize = 1 << 20

// qemuArgs is a command line for QEMU, or part of one.
type qemuArgs []string

func (a *qemuArgs) add(flag, format string, values ...any) {
	*a = append(*a, flag, fmt.Sprintf(format, values...))
}

// argsFor returns the command line of a QEMU guest, or of a simulated host.
func argsFor(g *Guest, w wiring) (qemuArgs, error) {
	cfg := g.cluster.cfg
	args := qemuArgs{"-nodefaults", "-no-user-config", "-no-reboot"}
	args.add("-name", "%s", g.Name)
	args.add("-uuid", "%s", g.UUID)
	args.add("-machine", "pc")
	args = append(args, cpuArgs(g)...)

	args.add("-display", "none")
	args.add("-serial", "%s", w.console)
	args.add("-chardev", "%s,id=monitor", w.monitor)
	args.add("-mon", "monitor,mode=control")
	args.add("-chardev", "%s,id=agent", w.agent)
	args.add("-device", "virtio-serial-pci,max_ports=2")
	args.add("-device", "virtserialport,chardev=agent")

	mac := macAt(g.index)
	if g.role.IsHost() {
		mac = bridgeMAC
	}
	if !cfg.NoNetwork {
		args.add("-netdev", "%s,id=net", w.network)
		args.add("-device", "virtio-net-pci,netdev=net,mac=%s,romfile=", mac)
	}

	const share = "local,mount_tag=%s,path=%s,security_model=none,multidevs=remap"
	args.add("-virtfs", share+",readonly=on", rootTag, w.root)
	args.add("-virtfs", share, agentproto.WorkTag, escapeOption(w.work))

	switch g.role {
	case agentproto.Dom0:
		return append(args, xenHostArgs(g, w)...), nil
	case agentproto.KVMHost:
		// Without nohz_full, the host's own timer ticks would take a third of a busy guest's time.
		args = append(args, linuxArgs(g, kvmHostShape(cfg, g.Host), w, "ipv6.disable=1", "nohz_full="+guestCPUs(g))...)
		// It only passes the region on, and ivshmem does that with no driver.
		cfg.MemoryDevice = Ivshmem
	default:
		args = append(args, linuxArgs(g, cfg, w)...)
	}
	devices, err := memoryDeviceArgs(cfg, w)
	return append(args, devices...), err
}

// accelOf says what runs the CPUs of g. Under NestedKVM, hosts and guests differ.
func accelOf(g *Guest) Accel {
	if g.cluster.cfg.Accel == KVM || g.host != nil {
		return KVM
	}
	return TCG
}

func cpuArgs(g *Guest) qemuArgs {
	cfg := g.cluster.cfg
	cpu := emulatedCPU
	switch {
	case accelOf(g) == KVM:
		return qemuArgs{"-accel", "kvm", "-cpu", "host"}
	case g.role == agentproto.KVMHost:
		// Its guests inherit this name, by which xsbench knows to call their times emulated.
		cpu += amdVirtualization + ",model-id=QEMU TCG CPU"
	case cfg.GuestType == PVH:
		cpu += amdVirtualization
	}
	return qemuArgs{"-accel", "tcg,thread=multi", "-cpu", cpu}
}

// linuxArgs are the arguments that make the QEMU of g boot Linux, with the CPUs and the memory of cfg.
func linuxArgs(g *Guest, cfg Config, w wiring, moreKernelArgs ...string) qemuArgs {
	var args qemuArgs
	// If a guest could never have a second CPU, emulation would turn its atomic
	// instructions into plain ones, and updates to the region would get lost.
	args.add("-smp", "%d,maxcpus=%d,sockets=1,cores=%[2]d,threads=1", cfg.CPUs, max(cfg.CPUs, 2))
	maxMiB := (cfg.Memory+cfg.RegionSize)>>20 + 1
	switch cfg.MemoryDevice {
	case Pmem:
		args.add("-m", "%dB,maxmem=%dM", cfg.Memory, maxMiB)
	case NVDIMM:
		args.add("-m", "%dB,slots=1,maxmem=%dM", cfg.Memory, maxMiB)
	case Ivshmem:
		args.add("-m", "%dB", cfg.Memory)
	}
	args.add("-kernel", "%s", w.kernel)
	args.add("-initrd", "%s", w.initramfs)
	cmdline := slices.Concat(moreKernelArgs, kernelArgs, clockArgs(accelOf(g)))
	args.add("-append", "%s console=ttyS0 acpi=noirq", strings.Join(cmdline, " "))
	return args
}

// memoryDeviceArgs attach the extra devices and the region.
func memoryDeviceArgs(cfg Config, w wiring) (qemuArgs, error) {
	var args qemuArgs
	back := func(slot int, path string, size int64) {
		args.add("-object", "memory-backend-file,id=shm%d,mem-path=%s,size=%d,share=on", slot, escapeOption(path), size)
	}
	attach := func(device string, slot int, path string, size int64) {
		back(slot, path, size)
		args.add("-device", "%s,memdev=shm%d,addr=%#[2]x", device, slot)
	}
	for i, path := range cfg.ExtraDevices {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		attach("ivshmem-plain", firstExtraSlot+i, w.extraDevices[i], info.Size())
	}
	switch cfg.MemoryDevice {
	case Ivshmem:
		attach("ivshmem-plain", regionSlot, w.region, cfg.RegionSize)
	case Pmem:
		// Without an interlock, which xsctl attach also adds, a guest keeps MPI windows out of the region.
		args.add("-object", "memory-backend-ram,id=interlock,size=%d", interlockSize)
		args.add("-device", "ivshmem-plain,memdev=interlock,addr=%#x", interlockSlot)
		attach("virtio-pmem-pci", regionSlot, w.region, cfg.RegionSize)
	case NVDIMM:
		args.add("-machine", "nvdimm=on")
		back(regionSlot, w.region, cfg.RegionSize)
		args.add("-device", "nvdimm,memdev=shm%d", regionSlot)
	}
	return args, nil
}

// escapeOption keeps a comma from ending the value of a QEMU option.
func escapeOption(value string) string { return strings.ReplaceAll(value, ",", ",,") }
