package vmtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/guest/agentproto"
)

// xlTimeout ends the wait for a dom0 that is paused or stuck.
const xlTimeout = time.Minute

// A domain is one run of a Xen guest. It is controlled by running xl in dom0.
type domain struct {
	lifetime
	guest, dom0 *Guest

	// killed ends a powerOn that is under way.
	killed     context.Context
	markKilled context.CancelFunc
	destroying sync.Once

	mu   sync.Mutex // is held throughout powerOn, so that kill waits for that
	line io.Closer  // nil until powerOn has opened it

	stream *agentproto.Resumable // leads to a portable guest's agent
	// saved says whether the end of the present console is a save, and no crash.
	saved atomic.Pointer[atomic.Bool]
}

func newDomain(g *Guest) *domain {
	d := &domain{lifetime: newLifetime(), guest: g, dom0: g.host, stream: agentproto.NewResumable()}
	d.killed, d.markKilled = context.WithCancel(context.Background())
	return d
}

// config is the domain's xl.cfg, a setting at a time.
func (d *domain) config() []string {
	g := d.guest
	cfg, img := g.cluster.cfg, g.cluster.image
	var cpus []string
	for i := range cfg.CPUs {
		nth := g.place*cfg.CPUs + i
		cpus = append(cpus, fmt.Sprintf(`"%d"`, dom0CPUs+nth%(cfg.hostCPUs(g.Host)-dom0CPUs)))
	}
	vif := fmt.Sprintf(`"mac=%s,script=%s"`, macAt(g.index), agentproto.VIFScript)
	if cfg.NoNetwork {
		vif = ""
	}
	settings := []string{
		fmt.Sprintf(`name = %q`, g.Name),
		fmt.Sprintf(`uuid = %q`, g.UUID),
		fmt.Sprintf(`type = %q`, cfg.GuestType),
		fmt.Sprintf(`memory = %d`, cfg.Memory>>20),
		fmt.Sprintf(`vcpus = %d`, cfg.CPUs),
		fmt.Sprintf(`cpus = [%s]`, strings.Join(cpus, ", ")),
		fmt.Sprintf(`kernel = %q`, img.kernel.Image),
		fmt.Sprintf(`ramdisk = %q`, agentproto.RunDir+"/"+innerInitramfs),
		fmt.Sprintf(`cmdline = %q`, strings.Join(domUArgs, " ")),
		`tsc_mode = "native"`,
		fmt.Sprintf(`vif = [%s]`, vif),
		`on_reboot = "destroy"`,
	}
	if cfg.Portable {
		return settings
	}
	const share = `"tag=%s,path=%s,security_model=none"`
	return append(settings,
		fmt.Sprintf(`p9 = [`+share+`, `+share+`]`, rootTag, agentproto.RootExport, agentproto.WorkTag, agentproto.WorkExport),
		// Xen 4.17's xl numbers channels from 0, and then drops the first for
		// clashing with the kernel's console.
		fmt.Sprintf(`channel = ["name=spare,connection=socket,path=%[1]s.spare", "name=agent,connection=socket,path=%[1]s"]`, d.socket()),
		fmt.Sprintf(`device_model_override = %q`, img.xen.Backend),
		`device_model_version = "qemu-xen"`,
		// The back end insists on a keymap, which the host's QEMU has.
		fmt.Sprintf(`device_model_args = ["-L", %q]`, filepath.Join(img.qemu, "../../share/qemu")),
	)
}

// socket is where dom0 holds the other end of the agent's port.
func (d *domain) socket() string { return agentproto.RunDir + "/" + d.guest.Name + ".sock" }

func (d *domain) powerOn(ctx context.Context) (io.ReadWriteCloser, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.killed, cancel)()

	if err := d.create(ctx); err != nil {
		return nil, err
	}
	if d.guest.cluster.cfg.Portable {
		d.line = d.stream
		return d.stream, d.runOnConsole(ctx)
	}
	line, err := d.dom0.tunnel(d.socket())
	if err != nil {
		return nil, err
	}
	d.line = line
	return line, d.xl(ctx, "unpause", d.guest.Name)
}

// create leaves the domain paused, because nobody can hear its agent yet.
func (d *domain) create(ctx context.Context) error {
	g := d.guest
	// Xen gives out domain IDs in order, so each guest waits for the one before.
	if g.place > 0 {
		select {
		case <-g.cluster.Guests[g.index-1].created:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if err := d.xl(ctx, append([]string{"create", "--quiet", "-p", "/dev/null"}, d.config()...)...); err != nil {
		if log, _ := d.dom0.Output(ctx, "cat", agentproto.LogDir+"/qemu-dm-"+g.Name+".log"); log != "" {
			err = fmt.Errorf("%w\nthe log of its back end: %s", err, strings.TrimSpace(log))
		}
		return err
	}
	select {
	case <-g.created:
		return d.fetchDomainID(ctx)
	default:
		close(g.created)
		return nil
	}
}

// fetchDomainID asks dom0 for the guest's ID. After a restart or a restore, that cannot be
// predicted.
func (d *domain) fetchDomainID(ctx context.Context) error {
	out, err := d.dom0.Output(ctx, "xl", "domid", d.guest.Name)
	if err != nil {
		return fmt.Errorf("asking for the domain ID: %w: %s", err, out)
	}
	id, err := strconv.ParseUint(strings.TrimSpace(out), 10, 16)
	if err != nil {
		return fmt.Errorf("asking for the domain ID: %w", err)
	}
	d.guest.Domain = uint16(id)
	return nil
}

func (d *domain) pause() error  { return d.control("pause") }
func (d *domain) resume() error { return d.control("unpause") }

func (d *domain) control(verb string) error {
	ctx, cancel := context.WithTimeout(context.Background(), xlTimeout)
	defer cancel()
	return d.xl(ctx, verb, d.guest.Name)
}

func (d *domain) xl(ctx context.Context, args ...string) error {
	var out strings.Builder
	err := d.dom0.Run(ctx, Cmd{Args: append([]string{"xl"}, args...), Dir: "/", Stdout: &out, Stderr: &out})
	if _, failed := errors.AsType[*ExitError](err); failed {
		// Not wrapped, so that nobody takes it for a command of their own.
		return fmt.Errorf("xl %s failed in %s: %s", args[0], d.dom0.Name, strings.TrimSpace(out.String()))
	}
	return err
}

func (d *domain) kill() {
	d.markKilled()
	d.destroying.Do(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		// This fails if the domain is gone already, or its whole host is.
		_ = d.control("destroy")
		if d.line != nil {
			d.line.Close()
		}
		d.markGone()
	})
}

// fetchConsole brings the console of a Xen guest up to date from dom0's log.
// If dom0 does not answer, the console keeps what it had.
func (g *Guest) fetchConsole() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	log, err := g.host.Output(ctx, "sh", "-c", `test -e "$2" && grep -avEx "$1" "$2" | tail -c "$3"`, "sh",
		agentproto.PacketPattern, agentproto.LogDir+"/guest-"+g.Name+".log", fmt.Sprint(consoleLimit))
	if err == nil {
		g.console.replace(log)
	}
}

// Save is xl save, for a Xen guest of Config.Portable. The file is as large as the
// guest's memory, so it belongs in Config.Dir. The guest's commands wait until
// Restore. If Xen refuses, the guest runs on.
func (g *Guest) Save(ctx context.Context, file string) error {
	return g.withPortableDomain(func(d *domain) error {
		saved := d.saved.Load()
		was := saved.Swap(true)
		// 9p cannot write straight from another domain's pages, as xl would have it.
		const save = `xl save "$1" /dev/stdout | dd of="$2" bs=4M iflag=fullblock status=none`
		if out, err := d.dom0.Output(ctx, "bash", "-o", "pipefail", "-c", save, "bash", g.Name, file); err != nil {
			saved.Store(was)
			return fmt.Errorf("xl save: %w: %s", err, strings.TrimSpace(out))
		}
		return nil
	})
}

// Restore is xl restore, which gives the guest a new Domain on the same host. Its
// commands go on, and none of their input or output is lost.
func (g *Guest) Restore(ctx context.Context, file string) error {
	return g.withPortableDomain(func(d *domain) error {
		if !d.saved.Load().Load() {
			return errors.New("it is running: call Save before Restore")
		}
		if err := d.xl(ctx, "restore", "-p", file); err != nil {
			return err
		}
		if err := d.fetchDomainID(ctx); err != nil {
			return err
		}
		return d.runOnConsole(ctx)
	})
}

func (g *Guest) withPortableDomain(step func(*domain) error) error {
	return g.control(func(m machine) error {
		if d, ok := m.(*domain); ok && g.cluster.cfg.Portable {
			return step(d)
		}
		return errors.New("only portable Xen guests can be saved and restored: set Config.Hypervisor and Config.Portable")
	})
}

// runOnConsole puts a portable guest's stream on its console, and unpauses it.
func (d *domain) runOnConsole(ctx context.Context) error {
	// xenconsoled makes the terminal a moment after xl has made the domain.
	const await = `until xenstore-read "/local/domain/$1/console/tty" 2>/dev/null | grep .; do sleep 0.1; done`
	terminal, err := d.dom0.Output(ctx, "sh", "-c", await, "sh", fmt.Sprint(d.guest.Domain))
	if err != nil {
		return fmt.Errorf("waiting for the console: %w", err)
	}
	line, err := d.dom0.tunnel(strings.TrimSpace(terminal))
	if err != nil {
		return err
	}
	saved := new(atomic.Bool)
	d.saved.Store(saved)
	go func() {
		d.stream.Carry(line)
		if !saved.Load() {
			d.stream.Close()
		}
	}()
	return d.xl(ctx, "unpause", d.guest.Name)
}
