package vmtest

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/vmtest/internal/tool"
	"github.com/xensock/xensock/vmtest/internal/wire"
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
	regionFD
	initramfsFD
)

var kernelArgs = []string{
	"console=ttyS0", "quiet",
	"panic=-1",       // with -no-reboot, a panic ends QEMU
	"no_timer_check", // which fails on a busy host
	"tsc=reliable",   // a busy host would also demote the only fast clock
	// The rest shorten the boot under emulation.
	"mitigations=off", "rodata=off", "cryptomgr.notests", "acpi=noirq",
}

// A process is one run of QEMU.
type process struct {
	cmd     *exec.Cmd
	agent   *os.File
	monitor *monitor
	exited  chan struct{}
}

// startQEMU sends the guest's serial port and QEMU's own messages to console.
func startQEMU(g *Guest, console io.Writer) (*process, error) {
	c := g.cluster
	args, err := qemuArgs(g)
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
		cableFD - 3:     c.network.cables[g.index],
		regionFD - 3:    c.regions[g.Host],
		initramfsFD - 3: c.image.initramfs,
	}
	result, err := tool.Start(cmd)
	if err != nil {
		closeFiles(agent, qmp)
		return nil, err
	}
	p := &process{cmd: cmd, agent: agent, monitor: newMonitor(qmp), exited: make(chan struct{})}
	go func() {
		<-result
		closeFiles(agent, qmp)
		close(p.exited)
	}()
	return p, nil
}

// kill returns once QEMU is gone.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it is gone already
	<-p.exited
}

func (p *process) alive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func qemuArgs(g *Guest) ([]string, error) {
	cfg := g.cluster.cfg
	var args []string
	add := func(flag, format string, values ...any) { args = append(args, flag, fmt.Sprintf(format, values...)) }

	args = append(args, "-nodefaults", "-no-user-config", "-no-reboot")
	add("-name", "%s", g.Name)
	add("-uuid", "%s", g.UUID)
	add("-machine", "pc")
	if cfg.Accel == KVM {
		add("-accel", "kvm")
		add("-cpu", "host")
	} else {
		add("-accel", "tcg,thread=multi")
		// x86-64-v2, which some distributions need. Emulated AVX is a loss.
		add("-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand")
	}
	// If a guest could never have a second CPU, emulation would turn its atomic
	// instructions into plain ones, and updates to the region would get lost.
	add("-smp", "%d,maxcpus=%d,sockets=1,cores=%[2]d,threads=1", cfg.CPUs, max(cfg.CPUs, 2))
	add("-m", "%dB", cfg.Memory)
	add("-kernel", "%s", g.cluster.image.kernel.Image)
	add("-initrd", "/proc/self/fd/%d", initramfsFD)
	add("-append", "%s", strings.Join(kernelArgs, " "))

	add("-display", "none")
	add("-serial", "stdio")
	add("-chardev", "socket,id=monitor,fd=%d", monitorFD)
	add("-mon", "monitor,mode=control")
	add("-chardev", "socket,id=agent,fd=%d", agentFD)
	add("-device", "virtio-serial-pci,max_ports=2")
	add("-device", "virtserialport,chardev=agent")

	add("-netdev", "dgram,id=net,local.type=fd,local.str=%d", cableFD)
	add("-device", "virtio-net-pci,netdev=net,mac=%s,romfile=", macAt(g.index))

	const share = "local,mount_tag=%s,path=%s,security_model=none,multidevs=remap"
	add("-virtfs", share+",readonly=on", rootTag, "/")
	add("-virtfs", share, wire.WorkTag, escapeOption(cfg.Dir))

	ivshmem := func(slot int, path string, size int64) {
		add("-object", "memory-backend-file,id=shm%d,mem-path=%s,size=%d,share=on", slot, escapeOption(path), size)
		add("-device", "ivshmem-plain,memdev=shm%d,addr=%#[1]x", slot)
	}
	for i, path := range cfg.ExtraDevices {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		ivshmem(firstExtraSlot+i, path, info.Size())
	}
	ivshmem(regionSlot, fmt.Sprintf("/proc/self/fd/%d", regionFD), cfg.RegionSize)
	return args, nil
}

// escapeOption keeps a comma from ending the value of a QEMU option.
func escapeOption(value string) string { return strings.ReplaceAll(value, ",", ",,") }
