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

	"github.com/xensock/xensock/internal/guest/agentproto"
	host "github.com/xensock/xensock/internal/sys/machine"
)

// Guest is one virtual machine. Its fields do not change, except for Domain
// during Restart and Restore.
//
//	booting ---> running <--Pause, Resume--> paused
//	   ^            |                          |
//	Restart         +------ Kill, crash -------+
//	   |            v
//	   +---------- down ---Cluster.Close---> retired
type Guest struct {
	// Name is the guest's host name, by which all guests can reach it.
	Name string
	// UUID is what the guest reads in /sys/class/dmi/id/product_uuid, or under
	// Xen in /sys/hypervisor/uuid.
	UUID string
	// Host is the guest's simulated host, counting from 0.
	Host int
	// Domain is the guest's Xen domain ID, counting from 1 on each host. It is
	// 0 under QEMU.
	Domain uint16
	// IPv4 and IPv6 are the addresses of eth0, and zero with NoNetwork.
	IPv4, IPv6 netip.Addr

	cluster *Cluster
	role    agentproto.Role
	host    *Guest // runs this guest, and is nil if the real machine does
	index   int    // is its place in Cluster.Guests, unless it is a host
	place   int    // is its place among the guests of its host
	node    agentproto.Node
	cable   int // is the index of its cable in the network
	console console
	created chan struct{} // closed once a Xen guest has had its first domain

	mu      sync.Mutex
	machine machine        // is the latest, which may have exited
	session *yamux.Session // leads to machine's agent, and is nil until that has booted
	retired bool
}

func newGuest(c *Cluster, index int) *Guest {
	node := nodeAt(index)
	if c.cfg.NoNetwork {
		node = agentproto.Node{Name: node.Name}
	}
	g := &Guest{
		Name: node.Name, UUID: newUUID(), IPv4: node.IPv4.Addr(), IPv6: node.IPv6.Addr(),
		cluster: c, index: index, node: node, cable: index,
	}
	g.Host, g.place = c.cfg.locate(index)
	if len(c.hosts) > 0 {
		g.host, g.cable = c.hosts[g.Host], g.Host
	}
	if c.cfg.Hypervisor == Xen {
		g.role = agentproto.DomU
		g.Domain = uint16(g.place + 1)
		g.created = make(chan struct{})
	}
	return g
}

// newHost makes the system that runs a host's guests. Its machine is the host's QEMU.
func newHost(c *Cluster, host int, role agentproto.Role) *Guest {
	name := fmt.Sprintf("host%d", host)
	return &Guest{Name: name, UUID: newUUID(), Host: host, cluster: c, role: role, node: agentproto.Node{Name: name}, cable: host}
}

func newUUID() string {
	var b [16]byte
	rand.Read(b[:])
	b[6] = b[6]&0x0f | 0x40 // version 4
	b[8] = b[8]&0x3f | 0x80 // the standard variant
	return host.FormatUUID(b)
}

func (g *Guest) boot(ctx context.Context) error {
	m, err := g.newMachine()
	if err != nil {
		return err
	}
	timeout := g.cluster.cfg.BootTimeout
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	disarm := context.AfterFunc(limited, m.kill)
	var session *yamux.Session
	line, err := m.powerOn(limited)
	if err == nil {
		if g.cluster.cfg.Portable && g.role == agentproto.QEMUGuest {
			line = resumable(line)
		}
		session, err = agentproto.Connect(line, g.setup())
	}
	inTime := disarm()
	if err == nil && inTime {
		// This notices a Xen guest that crashes while it runs no command.
		go func() {
			<-session.CloseChan()
			m.kill()
		}()
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.machine == m {
			g.session = session
		}
		return nil
	}

	m.kill() // which also completes the console
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !inTime:
		err = fmt.Errorf("%w after %v", errNoAnswer, timeout)
	case errors.Is(err, io.EOF) || errors.Is(err, os.ErrClosed) || errors.Is(err, syscall.ECONNRESET):
		err = errors.New("it stopped")
	}
	failure := &BootError{Guest: g.Name, Err: err, Console: g.Console()}
	if g.host != nil {
		failure.HostConsole = g.host.Console()
	}
	return failure
}

func (g *Guest) setup() agentproto.Setup {
	cfg, img := g.cluster.cfg, g.cluster.image
	setup := agentproto.Setup{Role: g.role, Self: g.node, Dir: cfg.Dir, Modules: img.kernel.Modules, Env: guestEnv(cfg), Components: img.components}
	if cfg.Hypervisor == Xen {
		setup.Env = append(setup.Env, xenEnv(g.role, img.xen, setup.Env)...)
		setup.Xenstored = img.xenstored
	}
	if !cfg.NoNetwork {
		for i := range cfg.Guests {
			setup.Nodes = append(setup.Nodes, nodeAt(i))
		}
	}
	return setup
}

func (g *Guest) newMachine() (m machine, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.retired {
		return nil, fmt.Errorf("%s: %w for good: the cluster is closed", g.Name, ErrGuestDown)
	}
	if g.machine != nil && g.machine.alive() {
		return nil, fmt.Errorf("%s is still running: call Kill before Restart", g.Name)
	}
	switch {
	case g.role == agentproto.DomU:
		m = newDomain(g)
	case g.host != nil:
		if m, err = startNested(g); err != nil {
			return nil, err
		}
	default:
		if m, err = startQEMU(g); err != nil {
			return nil, fmt.Errorf("starting QEMU for %s: %w", g.Name, err)
		}
	}
	g.machine, g.session = m, nil
	return m, nil
}

// up returns the parts of a guest that is running or paused.
func (g *Guest) up() (machine, *yamux.Session, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.session == nil || !g.machine.alive() {
		return nil, nil, fmt.Errorf("%s: %w", g.Name, ErrGuestDown)
	}
	return g.machine, g.session, nil
}

// Kill pulls the plug, by ending QEMU or with xl destroy, and returns once
// that is done. Nothing in the guest gets to clean up, and other guests are not
// told.
func (g *Guest) Kill() {
	g.mu.Lock()
	m := g.machine
	g.mu.Unlock()
	if m != nil {
		m.kill()
	}
}

// Restart boots a guest that is down, with the same UUID, addresses and region.
// Its private files are gone, its kernel has a new boot ID, and under Xen it is
// a new domain with the host's next ID.
func (g *Guest) Restart(ctx context.Context) error { return g.boot(ctx) }

// Pause stops the guest's CPUs, and under QEMU its clocks too. Under Xen it is
// xl pause. The guest's commands wait until Resume.
func (g *Guest) Pause() error { return g.control(machine.pause) }

// Resume undoes Pause.
func (g *Guest) Resume() error { return g.control(machine.resume) }

func (g *Guest) control(action func(machine) error) error {
	m, _, err := g.up()
	if err != nil {
		return err
	}
	if err := action(m); err != nil {
		return fmt.Errorf("%s: %w", g.Name, err)
	}
	return nil
}

// Console returns the latest output of the guest's console, and of its QEMU if
// it has its own, across restarts. The kernel prints only errors there. A Xen
// guest's console is kept in dom0, so ask for it before Close.
func (g *Guest) Console() string {
	if g.role == agentproto.DomU {
		g.fetchConsole()
	}
	return g.console.String()
}

func (g *Guest) retire() {
	g.mu.Lock()
	g.retired = true
	g.mu.Unlock()
	g.Kill()
}
