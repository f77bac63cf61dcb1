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

	"github.com/xensock/xensock/internal/guest/wire"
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

	mu   sync.Mutex // held throughout powerOn
	line io.Closer  // nil until powerOn has opened it

	relay *wire.Relay // a portable guest's line
	// saved says whether the end of the present console is a save, and no crash.
	saved atomic.Pointer[atomic.Bool]
}

func newDomain(g *Guest) *domain {
	d := &domain{lifetime: newLifetime(), guest: g, dom0: g.host, relay: wire.NewRelay()}
	d.killed, d.markKilled = context.WithCancel(context.Background())
	return d
}

// config is the domain's xl.cfg, a setting at a time.
func (d *domain) config() []string {
	g, cfg, img := d.guest, d.guest.cluster.cfg, d.guest.cluster.image
	var cpus []string
	for i := range cfg.CPUs {
		nth := cfg.placeOf(g.index)*cfg.CPUs + i
		cpus = append(cpus, fmt.Sprintf(`"%d"`, dom0CPUs+nth%(cfg.hostCPUs(g.Host)-dom0CPUs)))
	}
	vif := fmt.Sprintf(`"mac=%s,script=%s"`, macAt(g.index), wire.VIFScript)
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
		fmt.Sprintf(`ramdisk = %q`, wire.RunDir+"/"+innerInitramfs),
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
		fmt.Sprintf(`p9 = [`+share+`, `+share+`]`, rootTag, wire.RootExport, wire.WorkTag, wire.WorkExport),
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
func (d *domain) socket() string { return wire.RunDir + "/" + d.guest.Name + ".sock" }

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
		d.line = d.relay
		return d.relay, d.runOnConsole(ctx)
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
	if g.cluster.cfg.placeOf(g.index) > 0 {
		select {
		case <-g.cluster.Guests[g.index-1].created:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if err := d.xl(ctx, append([]string{"create", "--quiet", "-p", "/dev/null"}, d.config()...)...); err != nil {
		if log, _ := d.dom0.Output(ctx, "cat", wire.LogDir+"/qemu-dm-"+g.Name+".log"); log != "" {
			err = fmt.Errorf("%w\nthe log of its back end: %s", err, strings.TrimSpace(log))
		}
		return err
	}
	select {
	case <-g.created:
		return d.learnID(ctx)
	default:
		close(g.created)
		return nil
	}
}

// learnID is for a restart or a restore, when there is no telling what else dom0 has created.
func (d *domain) learnID(ctx context.Context) error {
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
		close(d.gone)
	})
}

// fetchConsole brings the console of a Xen guest up to date from dom0's log.
// If dom0 does not answer, the console keeps what it had.
func (g *Guest) fetchConsole() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	log, err := g.host.Output(ctx, "sh", "-c", `test -e "$2" && grep -avEx "$1" "$2" | tail -c "$3"`, "sh",
		wire.PacketPattern, wire.LogDir+"/guest-"+g.Name+".log", fmt.Sprint(consoleLimit))
	if err == nil {
		g.console.replace(log)
	}
}
