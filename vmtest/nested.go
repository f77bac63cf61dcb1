package vmtest

import (
	"context"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/xensock/xensock/internal/guest/agentproto"
)

const (
	// kvmHostMemory is for a KVM host's kernel and its cache of files, and
	// qemuOverhead for each guest's QEMU.
	kvmHostMemory = 512 << 20
	qemuOverhead  = 256 << 20
	// nestedBootTimeout leaves room for a busy machine, on which a boot takes minutes.
	nestedBootTimeout = 10 * time.Minute
)

// KVMHost returns the emulated machine that runs the guests of a simulated host,
// counting from 0, or nil unless the accelerator is NestedKVM. It sees the same files
// as the guests, and has no address. Killing or pausing it does the same to its guests.
func (c *Cluster) KVMHost(host int) *Guest {
	if c.cfg.Accel != NestedKVM {
		return nil
	}
	return c.hosts[host]
}

// kvmHostShape returns a Config that has only the CPUs and the memory of a KVM host.
func kvmHostShape(cfg Config, host int) Config {
	return Config{
		CPUs:   cfg.hostCPUs(host),
		Memory: kvmHostMemory + int64(cfg.guestsOn(host))*(cfg.Memory+qemuOverhead),
	}
}

// guestCPUs lists the CPUs on which a KVM host runs its guests, which is all but CPU 0.
// Whenever any emulated CPU loads its floating-point state, QEMU rewrites a word of CPU 0's
// flags with no lock (in cpu_clear_ignne). That word also says whether the CPU is running a
// guest, so a host that ran guests there would crash now and then.
func guestCPUs(host *Guest) string { return fmt.Sprint("1-", host.cluster.cfg.hostCPUs(host.Host)-1) }

// A nestedProcess is one run of QEMU in a KVM host. It is a command of the host's,
// whose input and output are the line to the guest's agent.
type nestedProcess struct {
	lifetime
	guest *Guest
	line  net.Conn
	stop  context.CancelFunc
}

// nestedWiring is for a QEMU in a KVM host. That host has the memory devices in the
// same slots as a guest would, so they are still the real machine's files.
func nestedWiring(g *Guest) wiring {
	deviceMemory := func(slot int) string { return fmt.Sprintf("/sys/bus/pci/devices/0000:00:%02x.0/resource2", slot) }
	w := wiring{
		console: "file:/dev/stderr",
		agent:   "stdio,signal=off",
		monitor: "socket,server=on,wait=off,path=" + monitorPath(g),
		network: "tap,downscript=no,script=" + agentproto.VIFScript,
		root:    agentproto.RootExport, work: agentproto.WorkExport,
		kernel: g.cluster.image.kernel.Image, initramfs: agentproto.RunDir + "/" + innerInitramfs,
		region: deviceMemory(regionSlot),
	}
	for i := range g.cluster.cfg.ExtraDevices {
		w.extraDevices = append(w.extraDevices, deviceMemory(firstExtraSlot+i))
	}
	return w
}

func monitorPath(g *Guest) string { return agentproto.RunDir + "/" + g.Name + ".monitor" }

func startNested(g *Guest) (*nestedProcess, error) {
	args, err := argsFor(g, nestedWiring(g))
	if err != nil {
		return nil, err
	}
	if _, _, err := g.host.up(); err != nil {
		return nil, fmt.Errorf("the host of %s: %w", g.Name, err)
	}
	line, stdio := net.Pipe()
	ctx, stop := context.WithCancel(context.Background())
	p := &nestedProcess{lifetime: newLifetime(), guest: g, line: line, stop: stop}
	go func() {
		defer p.markGone()
		defer stdio.Close()
		// If QEMU or its host fails, the reason is on the console of one or the other.
		_ = g.host.Run(ctx, Cmd{
			Args: append([]string{"taskset", "--cpu-list", guestCPUs(g.host), g.cluster.image.qemu}, args...), Dir: "/",
			Stdin: stdio, Stdout: stdio, Stderr: &g.console,
		})
	}()
	return p, nil
}

func (p *nestedProcess) powerOn(context.Context) (io.ReadWriteCloser, error) { return p.line, nil }

func (p *nestedProcess) pause() error  { return p.control("stop") }
func (p *nestedProcess) resume() error { return p.control("cont") }

func (p *nestedProcess) control(command string) error {
	socket, err := p.guest.host.tunnel(monitorPath(p.guest))
	if err != nil {
		return err
	}
	defer socket.Close()
	return newMonitor(socket).execute(command)
}

func (p *nestedProcess) kill() {
	p.stop()
	// The command cannot end while its output waits for a reader.
	p.line.Close()
	<-p.gone.Done()
}
