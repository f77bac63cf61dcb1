//go:build guests

package vmtest

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/xensock/xensock/internal/guest/wire"
	"github.com/xensock/xensock/vmtest/internal/cache"
)

// A Recipe is what another launcher, such as libvirt, needs to boot a cluster's
// guests. Each also needs one virtio serial port, whose other end is for Adopt.
// It exists only for the project's own tests.
type Recipe struct {
	Accel                      Accel
	Kernel, Initramfs, Cmdline string
	// RootTag is for a read-only 9p share of /, and WorkTag for one of WorkDir.
	// Portable guests must have neither: see Follow and Switch for what they need.
	RootTag, WorkTag, WorkDir string
}

// Plan is Boot without the machines, their regions or their network. It writes
// the initramfs into scratch.
func Plan(ctx context.Context, cfg Config, scratch string) (*Cluster, Recipe, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, Recipe{}, err
	}
	cacheDir, err := cache.Dir()
	if err != nil {
		return nil, Recipe{}, err
	}
	c := &Cluster{cfg: cfg}
	if c.image, err = newImage(ctx, cfg, cacheDir); err != nil {
		return nil, Recipe{}, err
	}
	for i := range cfg.Guests {
		c.Guests = append(c.Guests, newGuest(c, i))
	}
	r := Recipe{
		Kernel: c.image.kernel.Image, Initramfs: filepath.Join(scratch, "initramfs"),
		RootTag: rootTag, WorkTag: wire.WorkTag, WorkDir: cfg.Dir,
	}
	archive, err := os.ReadFile(procPath(c.image.initramfs))
	if err == nil {
		err = os.WriteFile(r.Initramfs, archive, 0o600)
	}
	if err == nil {
		c.cfg.Accel, err = chooseAccel(ctx, cfg, c.image, cacheDir)
	}
	if err != nil {
		c.Close()
		return nil, Recipe{}, err
	}
	r.Accel = c.cfg.Accel
	r.Cmdline = strings.Join(slices.Concat(kernelArgs, clockArgs(r.Accel)), " ") + " console=ttyS0"
	return c, r, nil
}

// Adopt waits until a guest of Plan's can run commands. Kill then only hangs up.
func (g *Guest) Adopt(ctx context.Context, line io.ReadWriteCloser) error {
	m := &adopted{lifetime: newLifetime(), line: line}
	ctx, cancel := context.WithTimeout(ctx, g.cluster.cfg.BootTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, m.kill)()
	session, err := wire.Connect(line, g.setup())
	if err != nil {
		m.kill()
		return &BootError{Guest: g.Name, Err: err}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.machine, g.session = m, session
	return nil
}

type adopted struct {
	lifetime
	line    io.ReadWriteCloser
	killing sync.Once
}

var errAdopted = errors.New("ask whatever launched the guest")

func (m *adopted) powerOn(context.Context) (io.ReadWriteCloser, error) { return m.line, nil }
func (m *adopted) pause() error                                        { return errAdopted }
func (m *adopted) resume() error                                       { return errAdopted }

func (m *adopted) kill() {
	m.killing.Do(func() {
		m.line.Close()
		close(m.gone)
	})
}
