package vmtest

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/wire"
	"github.com/xensock/xensock/vmtest/internal/tool"
)

// rootTag is the 9p tag of the host's root.
const rootTag = "host"

// PCI slots. QEMU fills those below firstExtraSlot with the other devices.
const (
	firstExtraSlot  = 0x08
	regionSlot      = 0x10
	maxExtraDevices = regionSlot - firstExtraSlot
)

// The descriptors that QEMU inherits.
const (
	agentFD = 3 + iota
	monitorFD
	cableFD
	initramfsFD
	kernelFD
	regionFD // not in a Xen host
)

var kernelArgs = []string{
	"quiet",
	"panic=-1",       // a panic reboots, and a reboot ends the machine
	"no_timer_check", // which fails on a busy host
	"tsc=reliable",   // a busy host would also demote the only fast clock
	// The rest shorten the boot under emulation.
	"mitigations=off", "rodata=off", "cryptomgr.notests",
}

// A process is one run of QEMU.
type process struct {
	lifetime
	cmd     *exec.Cmd
	agent   *os.File
	monitor *monitor
}

// startQEMU sends the guest's serial port and QEMU's own messages to console.
func startQEMU(g *Guest, console io.Writer) (*process, error) {
	c := g.cluster
	args, err := argsFor(g)
	if err != nil {
		return nil, err
	}
	agent, agentPeer, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer agentPeer.Close()
	qmp, qmpPeer, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		agent.Close()
		return nil, err
	}
	defer qmpPeer.Close()

	cmd := exec.Command(c.image.qemu, args...)
	cmd.Stdout, cmd.Stderr = console, console
	cmd.ExtraFiles = []*os.File{
		agentFD - 3:     agentPeer,
		monitorFD - 3:   qmpPeer,
		cableFD - 3:     c.network.cables[g.cable],
		initramfsFD - 3: c.image.initramfs,
		kernelFD - 3:    c.image.kernelFile,
	}
	if g.role == wire.QEMUGuest {
		cmd.ExtraFiles = append(cmd.ExtraFiles, c.regions[g.Host])
	}
	result, err := tool.Start(cmd)
	if err != nil {
		closeFiles(agent, qmp)
		return nil, err
	}
	p := &process{cmd: cmd, agent: agent, monitor: newMonitor(qmp), lifetime: newLifetime()}
	go func() {
		<-result
		closeFiles(agent, qmp)
		close(p.gone)
	}()
	return p, nil
}

func (p *process) powerOn(context.Context) (io.ReadWriteCloser, error) { return p.agent, nil }

func (p *process) pause() error  { return p.control("stop") }
func (p *process) resume() error { return p.control("cont") }

func (p *process) control(command string) error {
	if err := p.monitor.execute(command); err != nil {
		return fmt.Errorf("QEMU's monitor: %w", err)
	}
	return nil
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it is gone already
	<-p.gone
}

// qemuArgs is a command line for QEMU, or part of one.
type qemuArgs []string

func (a *qemuArgs) add(flag, format string, values ...any) {
	*a = append(*a, flag, fmt.Sprintf(format, values...))
}

// argsFor returns the command line of a QEMU guest, or of a dom0's host.
func argsFor(g *Guest) (qemuArgs, error) {
	cfg := g.cluster.cfg
	args := qemuArgs{"-nodefaults", "-no-user-config", "-no-reboot"}
	args.add("-name", "%s", g.Name)
	args.add("-uuid", "%s", g.UUID)
	args.add("-machine", "pc")
	if cfg.Accel == KVM {
		args.add("-accel", "kvm")
		args.add("-cpu", "host")
	} else {
		// x86-64-v2, which some distributions need. Emulated AVX is a loss.
		cpu := "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand"
		if cfg.GuestType == PVH {
			cpu += ",+svm,+npt"
		}
		args.add("-accel", "tcg,thread=multi")
		args.add("-cpu", "%s", cpu)
	}

	args.add("-display", "none")
	args.add("-serial", "stdio")
	args.add("-chardev", "socket,id=monitor,fd=%d", monitorFD)
	args.add("-mon", "monitor,mode=control")
	args.add("-chardev", "socket,id=agent,fd=%d", agentFD)
	args.add("-device", "virtio-serial-pci,max_ports=2")
	args.add("-device", "virtserialport,chardev=agent")

	mac := macAt(g.index)
	if g.role == wire.Dom0 {
		mac = bridgeMAC
	}
	if !cfg.NoNetwork {
		args.add("-netdev", "dgram,id=net,local.type=fd,local.str=%d", cableFD)
		args.add("-device", "virtio-net-pci,netdev=net,mac=%s,romfile=", mac)
	}

	const share = "local,mount_tag=%s,path=%s,security_model=none,multidevs=remap"
	args.add("-virtfs", share+",readonly=on", rootTag, "/")
	args.add("-virtfs", share, wire.WorkTag, escapeOption(cfg.Dir))

	if g.role == wire.Dom0 {
		return append(args, xenHostArgs(g)...), nil
	}
	own, err := plainGuestArgs(cfg)
	return append(args, own...), err
}

// plainGuestArgs are the arguments that make a QEMU boot Linux, with a region.
func plainGuestArgs(cfg Config) (qemuArgs, error) {
	var args qemuArgs
	// If a guest could never have a second CPU, emulation would turn its atomic
	// instructions into plain ones, and updates to the region would get lost.
	args.add("-smp", "%d,maxcpus=%d,sockets=1,cores=%[2]d,threads=1", cfg.CPUs, max(cfg.CPUs, 2))
	if cfg.MemoryDevice == Pmem {
		args.add("-m", "%dB,maxmem=%dM", cfg.Memory, (cfg.Memory+cfg.RegionSize)>>20+1)
	} else {
		args.add("-m", "%dB", cfg.Memory)
	}
	args.add("-kernel", "/proc/self/fd/%d", kernelFD)
	args.add("-initrd", "/proc/self/fd/%d", initramfsFD)
	args.add("-append", "%s console=ttyS0 acpi=noirq", strings.Join(kernelArgs, " "))

	attach := func(device string, slot int, path string, size int64) {
		args.add("-object", "memory-backend-file,id=shm%d,mem-path=%s,size=%d,share=on", slot, escapeOption(path), size)
		args.add("-device", "%s,memdev=shm%d,addr=%#[2]x", device, slot)
	}
	for i, path := range cfg.ExtraDevices {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		attach("ivshmem-plain", firstExtraSlot+i, path, info.Size())
	}
	device := "ivshmem-plain"
	if cfg.MemoryDevice == Pmem {
		device = "virtio-pmem-pci"
	}
	attach(device, regionSlot, fmt.Sprintf("/proc/self/fd/%d", regionFD), cfg.RegionSize)
	return args, nil
}

// escapeOption keeps a comma from ending the value of a QEMU option.
func escapeOption(value string) string { return strings.ReplaceAll(value, ",", ",,") }
