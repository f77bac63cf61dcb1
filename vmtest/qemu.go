package vmtest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/child"
	"github.com/xensock/xensock/internal/guest/agentproto"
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

// startQEMU sends the guest's serial port and QEMU's own messages to its console.
func startQEMU(g *Guest) (*process, error) {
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
	cmd.Stdout, cmd.Stderr = &g.console, &g.console
	cmd.ExtraFiles = []*os.File{
		agentFD - 3:     agentPeer,
		monitorFD - 3:   qmpPeer,
		cableFD - 3:     c.network.cables[g.cable],
		initramfsFD - 3: c.image.initramfs,
		kernelFD - 3:    c.image.kernelFile,
	}
	if g.role != agentproto.Dom0 {
		cmd.ExtraFiles = append(cmd.ExtraFiles, c.regions[g.Host])
	}
	result, err := child.Start(cmd)
	if err != nil {
		closeFiles(agent, qmp)
		return nil, err
	}
	p := &process{cmd: cmd, agent: agent, monitor: newMonitor(qmp), lifetime: newLifetime()}
	go func() {
		<-result
		closeFiles(agent, qmp)
		p.markGone()
	}()
	return p, nil
}

func (p *process) powerOn(context.Context) (io.ReadWriteCloser, error) { return p.agent, nil }

func (p *process) pause() error  { return p.monitor.execute("stop") }
func (p *process) resume() error { return p.monitor.execute("cont") }

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it is gone already
	<-p.gone.Done()
}

const monitorTimeout = 30 * time.Second

// A monitor gives commands to QEMU, in its QMP protocol.
type monitor struct {
	mu      sync.Mutex
	socket  monitorSocket
	replies *json.Decoder
	greeted bool
}

type monitorSocket interface {
	io.ReadWriter
	SetDeadline(time.Time) error
}

func newMonitor(socket monitorSocket) *monitor {
	return &monitor{socket: socket, replies: json.NewDecoder(socket)}
}

func (m *monitor) execute(command string) error {
	if err := m.converse(command); err != nil {
		return fmt.Errorf("QEMU's monitor: %w", err)
	}
	return nil
}

func (m *monitor) converse(command string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.socket.SetDeadline(time.Now().Add(monitorTimeout)); err != nil {
		return err
	}
	if !m.greeted {
		// A tunnel needs QEMU to speak first.
		if err := m.replies.Decode(new(json.RawMessage)); err != nil {
			return err
		}
		if err := m.roundTrip("qmp_capabilities"); err != nil {
			return err
		}
		m.greeted = true
	}
	return m.roundTrip(command)
}

func (m *monitor) roundTrip(command string) error {
	if err := json.NewEncoder(m.socket).Encode(map[string]string{"execute": command}); err != nil {
		return err
	}
	// Events have neither field.
	for {
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		if err := m.replies.Decode(&reply); err != nil {
			return err
		}
		if reply.Error != nil {
			return fmt.Errorf("QEMU refused %q: %s", command, reply.Error.Desc)
		}
		if reply.Return != nil {
			return nil
		}
	}
}

// memoryFile makes a file on the kernel's own tmpfs. Unlike one in /dev/shm, it
// vanishes with its last user, and a container's small /dev/shm is no limit.
func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating %s in memory: %w", name, err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// procPath lets another process open f.
func procPath(f *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()) }

// socketPair returns connected Unix sockets. They do not block, so they have
// deadlines, and closing one ends a read.
func socketPair(kind int) (a, b *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("creating a socket pair: %w", err)
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

func closeFiles(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}
