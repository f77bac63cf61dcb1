package vmtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"github.com/hashicorp/yamux"

	"github.com/xensock/xensock/vmtest/internal/wire"
)

// Guest is one virtual machine. Its fields do not change.
//
//	booting ---> running <--Pause, Resume--> paused
//	   ^            |                          |
//	Restart         +------ Kill, crash -------+
//	   |            v
//	   +---------- down ---Cluster.Close---> retired
type Guest struct {
	// Name is the guest's host name, by which all guests can reach it.
	Name string
	// UUID is what the guest reads in /sys/class/dmi/id/product_uuid.
	UUID string
	// Host is the guest's simulated host, counting from 0.
	Host int
	// IPv4 and IPv6 are the addresses of eth0.
	IPv4, IPv6 netip.Addr

	cluster *Cluster
	index   int
	console console

	mu      sync.Mutex
	process *process       // the latest, which may have exited
	session *yamux.Session // with process's agent; nil until that has booted
	retired bool
}

func newGuest(c *Cluster, index int) *Guest {
	node := nodeAt(index)
	return &Guest{
		Name: node.Name, UUID: newUUID(), Host: c.cfg.hostOf(index),
		IPv4: node.IPv4.Addr(), IPv6: node.IPv6.Addr(),
		cluster: c, index: index,
	}
}

func newUUID() string {
	var b [16]byte
	rand.Read(b[:])
	b[6] = b[6]&0x0f | 0x40 // version 4
	b[8] = b[8]&0x3f | 0x80 // the standard variant
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func (g *Guest) boot(ctx context.Context) error {
	p, err := g.launch()
	if err != nil {
		return err
	}
	cfg := g.cluster.cfg
	setup := wire.Setup{Self: nodeAt(g.index), Dir: cfg.Dir, Modules: g.cluster.image.kernel.Modules, Env: guestEnv(cfg)}
	for i := range cfg.Guests {
		setup.Nodes = append(setup.Nodes, nodeAt(i))
	}

	limited, cancel := context.WithTimeout(ctx, cfg.BootTimeout)
	defer cancel()
	spare := context.AfterFunc(limited, p.kill)
	session, err := wire.Connect(p.agent, setup)
	spared := spare()
	if err == nil && spared {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.process == p {
			g.session = session
		}
		return nil
	}

	p.kill() // which also completes the console
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !spared:
		err = fmt.Errorf("%w after %v", errNoAnswer, cfg.BootTimeout)
	case errors.Is(err, io.EOF) || errors.Is(err, os.ErrClosed) || errors.Is(err, syscall.ECONNRESET):
		err = errors.New("QEMU exited")
	}
	return &BootError{Guest: g.Name, Err: err, Console: g.Console()}
}

func (g *Guest) launch() (*process, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.retired {
		return nil, fmt.Errorf("%s: %w for good: the cluster is closed", g.Name, ErrGuestDown)
	}
	if g.process != nil && g.process.alive() {
		return nil, fmt.Errorf("%s is still running: call Kill before Restart", g.Name)
	}
	p, err := startQEMU(g, &g.console)
	if err != nil {
		return nil, fmt.Errorf("starting QEMU for %s: %w", g.Name, err)
	}
	g.process, g.session = p, nil
	return p, nil
}

// up returns the parts of a guest that is running or paused.
func (g *Guest) up() (*process, *yamux.Session, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.session == nil || !g.process.alive() {
		return nil, nil, fmt.Errorf("%s: %w", g.Name, ErrGuestDown)
	}
	return g.process, g.session, nil
}

// Kill pulls the plug, with SIGKILL, and returns once QEMU is gone. Nothing in
// the guest gets to clean up, and other guests are not told.
func (g *Guest) Kill() {
	g.mu.Lock()
	p := g.process
	g.mu.Unlock()
	if p != nil {
		p.kill()
	}
}

// Restart boots a guest that is down, with the same UUID, addresses and region.
// Its private files are gone, and its kernel has a new boot ID.
func (g *Guest) Restart(ctx context.Context) error { return g.boot(ctx) }

// Pause stops the guest's CPUs and clocks. Its commands wait until Resume.
func (g *Guest) Pause() error { return g.control("stop") }

// Resume undoes Pause.
func (g *Guest) Resume() error { return g.control("cont") }

func (g *Guest) control(command string) error {
	p, _, err := g.up()
	if err != nil {
		return err
	}
	if err := p.monitor.execute(command); err != nil {
		return fmt.Errorf("%s: QEMU's monitor: %w", g.Name, err)
	}
	return nil
}

// Console returns the latest output of the guest's serial port and of QEMU
// itself, across restarts. The kernel prints only errors there.
func (g *Guest) Console() string { return g.console.String() }

func (g *Guest) retire() {
	g.mu.Lock()
	g.retired = true
	g.mu.Unlock()
	g.Kill()
}
