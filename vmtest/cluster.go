// Package vmtest boots real QEMU or Xen guests that share memory, for tests and
// for the xsvm command.
//
// Guests see the host's files at the same paths, so they run the host's own
// programs with no disk image. They are joined by a private network, and those
// on one simulated host share a region or a Xen hypervisor. None of it
// needs root or the host's network.
//
// It trusts the guests and all that runs in them, and is no sandbox: a guest can
// read whatever its user can, write to Config.Dir, and run commands as root in
// the others. It takes the kernel and Xen from the machine's apt sources, and
// trusts its cache directory to keep them.
//
// Everything that a cluster is made of is a file descriptor or a child that
// dies with its parent, so even a killed process leaves nothing behind.
//
// The package builds for any Linux, but Boot works only on x86-64.
package vmtest

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/xensock/xensock/internal/guest/agentproto"
	"github.com/xensock/xensock/internal/sys/daxinfo"
	"github.com/xensock/xensock/vmtest/internal/cache"
)

// Cluster is a set of running guests. Its methods, and those of its guests, may
// be called from several goroutines at once.
type Cluster struct {
	// Guests holds vm1, vm2 and so on, in order.
	Guests []*Guest

	cfg     Config // resolved, and Accel is not Auto
	image   *image
	regions []*os.File // by host, for QEMU
	hosts   []*Guest   // the machines that run the guests, for Xen and NestedKVM
	network network
	closing sync.Once
}

// Boot starts the guests and waits until each can run commands. ctx limits only
// the boot; the guests then run until Close.
//
// The first call on a machine downloads a kernel and perhaps Xen, and tries KVM.
func Boot(ctx context.Context, cfg Config) (*Cluster, error) {
	if runtime.GOARCH != "amd64" {
		return nil, fmt.Errorf("guests are x86-64 and run the host's own programs, so they need an x86-64 host, not %s", runtime.GOARCH)
	}
	c, err := newCluster(ctx, cfg)
	if err != nil {
		return nil, err
	}
	cfg = c.cfg

	how := map[Accel]string{KVM: "KVM", TCG: "emulation (tcg)", NestedKVM: "KVM in an emulated host (nested-kvm)"}[cfg.Accel]
	if cfg.Hypervisor == Xen {
		how = "Xen on " + how
	}
	cfg.progress("booting %s with %s", layout(cfg), how)
	began := time.Now()
	err = c.assemble()
	if err == nil {
		err = c.boot(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	cfg.progress("ready after %.1f s", time.Since(began).Seconds())
	return c, nil
}

// newCluster returns a cluster that has its image and its accelerator, but no machines yet.
func newCluster(ctx context.Context, cfg Config) (*Cluster, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	cacheDir, err := cache.Dir()
	if err != nil {
		return nil, err
	}
	img, err := newImage(ctx, cfg, cacheDir)
	if err != nil {
		return nil, err
	}
	if cfg.Accel, err = chooseAccel(ctx, cfg, img, cacheDir); err != nil {
		img.close()
		return nil, err
	}
	return &Cluster{cfg: cfg, image: img}, nil
}

// layout lists the guests with a bar between hosts: "vm1, vm2 | vm3".
func layout(cfg Config) string {
	text := nodeAt(0).Name
	for i := 1; i < cfg.Guests; i++ {
		separator := ", "
		if _, place := cfg.locate(i); place == 0 {
			separator = " | "
		}
		text += separator + nodeAt(i).Name
	}
	return text
}

// assemble makes the machines. Even if it fails, they need closing.
func (c *Cluster) assemble() error {
	for host := range c.cfg.Hosts {
		if c.cfg.Hypervisor == Xen {
			c.hosts = append(c.hosts, newHost(c, host, agentproto.Dom0))
			continue
		}
		if err := c.addRegion(); err != nil {
			return err
		}
		if c.cfg.Accel == NestedKVM {
			c.hosts = append(c.hosts, newHost(c, host, agentproto.KVMHost))
		}
	}
	cables := 0
	for i := range c.cfg.Guests {
		g := newGuest(c, i)
		c.Guests = append(c.Guests, g)
		cables = max(cables, g.cable+1)
	}
	return c.network.connect(cables)
}

// boot boots the simulated hosts, if there are any, and then the guests.
func (c *Cluster) boot(ctx context.Context) error {
	if err := bootAll(ctx, c.hosts); err != nil {
		return err
	}
	if len(c.hosts) > 0 {
		c.cfg.progress("the hypervisor is up; creating the guests")
	}
	return bootAll(ctx, c.Guests)
}

func (c *Cluster) addRegion() error {
	region, err := memoryFile("xsvm-region")
	if err != nil {
		return err
	}
	c.regions = append(c.regions, region)
	if c.cfg.MemoryDevice.isDAX() {
		// An empty DAX device is taken for the sign of a migration. The first user
		// completes a region that has its magic. (grant's tests import this package.)
		for at, data := range map[int64][]byte{daxinfo.At: daxinfo.Block(c.cfg.RegionSize), daxinfo.Preamble: []byte("xensock\x01")} {
			if _, err := region.WriteAt(data, at); err != nil {
				return err
			}
		}
	}
	return region.Truncate(c.cfg.RegionSize)
}

// bootAll boots guests side by side, and gives up on all when one fails.
func bootAll(ctx context.Context, guests []*Guest) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var wg sync.WaitGroup
	for _, g := range guests {
		wg.Go(func() {
			if err := g.boot(ctx); err != nil {
				fail(err)
			}
		})
	}
	wg.Wait()
	return context.Cause(ctx)
}

// Accel returns the accelerator in use, which is never Auto.
func (c *Cluster) Accel() Accel { return c.cfg.Accel }

// RegionPath returns a path by which this user's processes on the real host can
// open the region of a simulated host, counting from 0, until Close. The region
// is all zeros at first. It is a file in memory that no directory holds, so the
// path can be opened but not resolved, renamed or removed. Xen hosts have no
// region, and their path is empty.
func (c *Cluster) RegionPath(host int) string {
	if c.cfg.Hypervisor == Xen {
		return ""
	}
	return procPath(c.regions[host])
}

// Close kills the guests and frees all that they used. Commands that are still
// running fail with ErrGuestDown. Close may be called more than once.
func (c *Cluster) Close() {
	c.closing.Do(func() {
		c.closeMachines()
		c.image.close()
	})
}

func (c *Cluster) closeMachines() {
	// A host takes its guests with it, far sooner than it could destroy them.
	for _, g := range slices.Concat(c.hosts, c.Guests) {
		g.retire()
	}
	c.network.close()
	closeFiles(c.regions...)
}
