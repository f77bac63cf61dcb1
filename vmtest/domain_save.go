package vmtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
)

// Save is xl save, for a Xen guest of Config.Portable. The file is as large as the
// guest's memory, so it belongs in Config.Dir. The guest's commands wait until
// Restore. If Xen refuses, the guest runs on.
func (g *Guest) Save(ctx context.Context, file string) error {
	return g.move(func(d *domain) error {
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
	return g.move(func(d *domain) error {
		if !d.saved.Load().Load() {
			return errors.New("it is running: call Save before Restore")
		}
		if err := d.xl(ctx, "restore", "-p", file); err != nil {
			return err
		}
		if err := d.learnID(ctx); err != nil {
			return err
		}
		return d.runOnConsole(ctx)
	})
}

func (g *Guest) move(step func(*domain) error) error {
	return g.control(func(m machine) error {
		if d, ok := m.(*domain); ok && g.cluster.cfg.Portable {
			return step(d)
		}
		return errors.New("only portable Xen guests can be saved and restored: set Config.Hypervisor and Config.Portable")
	})
}

// runOnConsole puts a portable guest's relay on its console, and unpauses it.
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
		d.relay.Carry(line)
		if !saved.Load() {
			d.relay.Close()
		}
	}()
	return d.xl(ctx, "unpause", d.guest.Name)
}
