//go:build mpi && guests && long && full

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/xensock/xensock/internal/testkit/shmtest"
	"github.com/xensock/xensock/internal/testkit/virttest"
	"github.com/xensock/xensock/vmtest"
)

func TestGuestsOfLibvirtWithNVDIMM(t *testing.T) {
	t.Parallel()
	daemon := virttest.Start(t)
	cfg := vmtest.Config{Dir: t.TempDir(), BinDir: filepath.Join(root, "build", "bin"), Env: guestEnv, MemoryDevice: vmtest.NVDIMM}
	xsctl := daemon.Xsctl(t, filepath.Join(cfg.BinDir, "xsctl"))
	booted, domains := virttest.BootOn(cfg, func() { xsctl.Run("attach vm1 vm2 --device nvdimm", 0) }, daemon, daemon)
	c := cluster{Cluster: booted, dir: cfg.Dir}.with(openMPI4)
	if !c.offNetwork(t, "") {
		t.Error("1% or more went over the network")
	}
	shmtest.WantError(t, daemon.DomainManagedSave(domains[0], 0), nil, "cannot migrate domain")
}
