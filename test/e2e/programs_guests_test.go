//go:build mpi && guests && long

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/xensock/xensock/vmtest"
)

// programs runs those of programs_test.go between vm1 and vm2, all at once.
func (c cluster) programs(t *testing.T, m openMPI, via string) {
	c = c.with(m)
	// With that, there are more ranks than cores too.
	habits := c.start(t, "-n 3 --host vm1:2,vm2 --bind-to none", ownPIDs, m.program("habits"), "all")
	python := c.start(t, "--host vm1,vm2", m.pythonHabits())
	hosts, children := "vm1,vm2:2", "vm2:2"
	if m.major == 5 {
		// Its mpirun misreads its own messages about a spawn on another host, and sometimes crashes.
		hosts, children = "vm1:3 backends="+via, "vm1:3"
	}
	spawn := c.start(t, "-n 1 --bind-to none --host", hosts, m.program("spawn"), "again 1", children)
	habits.passes().routes(0, viaLocal, via)
	python.passes().routes(0, via)
	spawn.passes().routesBetweenJobs(4, via)
}

// forkedChild kills a rank in vm2 whose child lives on.
func (c cluster) forkedChild(t *testing.T, m openMPI) {
	j := c.with(m).start(t, "--host vm1,vm2", m.program("death"), "orphan /")
	shell(t, c.Guests[1], fmt.Sprint("kill -9 ", j.ready()[1]))
	j.fails(time.Minute, "link to rank 1 on vm2", "the peer is gone")
}

func TestProgramsInGuests(t *testing.T) {
	t.Parallel()
	c := boot(t, vmtest.Config{})
	t.Run("HPCC", func(t *testing.T) { c.hpcc(t, 2, "vm1,vm2").routes(0, viaRegion) })
	onBothVersions(t, func(t *testing.T, m openMPI) {
		t.Run("at once", func(t *testing.T) { c.programs(t, m, viaRegion) })
		t.Run("a forked child", func(t *testing.T) { c.forkedChild(t, m) })
	})
	t.Run("ULFM outlives a guest", func(t *testing.T) {
		c.limitMpirunsWait(t)
		m := openMPI5
		j := c.with(m).start(t, "-n 3 --host vm1:2,vm2 --map-by node --bind-to none peer_timeout=3", ulfm, m.program("death"), "survive /")
		j.ready()
		c.Guests[1].Kill()
		// mpirun's own fate is not xensock's affair.
		j.printsWithin(3*time.Minute, "passed\n")
		j.prints("link to rank 1 on vm2", "does not answer", "the other ranks go on").routes(0, viaRegion, viaLocal)
	})
}
