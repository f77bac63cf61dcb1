package vmtest

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/wire"
	"github.com/xensock/xensock/vmtest/internal/tool"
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

// inheritedWiring is for a QEMU on the real machine.
func inheritedWiring(cfg Config) wiring {
	inherited := func(fd int) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }
	return wiring{
		console: "stdio",
		agent:   fmt.Sprintf("socket,fd=%d", agentFD),
		monitor: fmt.Sprintf("socket,fd=%d", monitorFD),
		network: fmt.Sprintf("dgram,local.type=fd,local.str=%d", cableFD),
		root:    "/", work: cfg.Dir,
		kernel: inherited(kernelFD), initramfs: inherited(initramfsFD),
		region: inherited(regionFD), extraDevices: cfg.ExtraDevices,
	}
}

// A process is one run of QEMU on the real machine.
type process struct {
	lifetime
	cmd     *exec.Cmd
	agent   *os.File
	monitor *monitor
}

// startQEMU sends the guest's serial port and QEMU's own messages to console.
func startQEMU(g *Guest, console io.Writer) (*process, error) {
	c := g.cluster
	args, err := argsFor(g, inheritedWiring(c.cfg))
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
	if g.role != wire.Dom0 {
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

func (p *process) pause() error  { return p.monitor.execute("stop") }
func (p *process) resume() error { return p.monitor.execute("cont") }

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it is gone already
	<-p.gone
}
