//go:build mpi && guests && long

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

func TestThreeGuestsOnTwoHosts(t *testing.T) {
	t.Parallel()
	c := boot(t, vmtest.Config{Guests: 3, Hosts: 2})
	t.Run("windows", func(t *testing.T) { c.windowsOnTwoHosts(t, Sampled) })
	t.Run("collectives", c.collectivesOnTwoHosts)
	c.inEach(t, "modprobe bridge; ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up")
	ranks := napping(t) + " -n 4 --host vm1:2,vm2,vm3"

	for _, cutoff := range []string{"0", "1024"} {
		t.Run("three routes in one job, cutoff "+cutoff, func(t *testing.T) {
			// All ranks take the same ports, so docker0's address leads to a wrong one.
			j := c.start(t, ranks, "--mca mpi_add_procs_cutoff", cutoff, "port_min=7000", traffic, "all 1 100000").passes().
				routes(0, viaLocal, viaRegion, viaTCP).routes(3, viaTCP, viaTCP, viaTCP)
			r := j.reports()
			if r[[2]int{3, 0}].domains != "1,1" && r[[2]int{3, 2}].domains != "1,1" || strings.Contains(j.output(), "using TCP") {
				j.fatalf("want a domain 1 on each host, and no warning")
			}
		})
	}
	for _, selection := range []string{"--mca btl default", "--mca btl xensock,vader,tcp,self --mca mpi_add_procs_cutoff 1024"} {
		t.Run("beside other BTLs, "+selection, func(t *testing.T) {
			c.start(t, ranks, selection, "--mca btl_tcp_if_include eth0", traffic, "all 1 100000").passes().
				routes(0, viaOther, viaRegion, viaOther).routes(3, viaOther, viaOther, viaOther)
		})
	}
	t.Run("Open MPI 5", func(t *testing.T) { c.underFive(t, ranks, viaLocal, viaRegion, viaTCP) })
	t.Run("Open MPI 5 beside other BTLs", func(t *testing.T) {
		c.underFive(t, ranks+" --mca btl default --mca btl_tcp_if_include eth0", viaOther, viaRegion, viaOther)
	})
	t.Run("Open MPI 5 and Go ranks", func(t *testing.T) {
		checkMessages(t, c.with(openMPI5).launcher, c.dir, "--host vm1,vm3,vm2", viaTCP, viaRegion)
	})
	t.Run("Go ranks", func(t *testing.T) {
		checkMessages(t, c.launcher, c.dir, "--host vm1:2,vm3,vm2", viaLocal, viaTCP, viaRegion)
	})
	t.Run("Go ranks away from mpirun", func(t *testing.T) { checkMessages(t, c.launcher, c.dir, "--host vm2,vm3", viaTCP) })
	t.Run("IPv6 only", func(t *testing.T) {
		ipv4 := fmt.Sprintf("if_exclude=lo,docker0,%v/24", c.Guests[0].IPv4)
		j := c.start(t, "--host vm1,vm3 port_min=7000", ipv4, traffic, "until stop")
		j.ready()
		sockets := shell(t, c.Guests[0], "ss -Hltn sport = :7000")
		Check(t, os.WriteFile(filepath.Join(c.dir, "stop"), nil, 0o644))
		j.passes().routes(0, viaTCP)
		if strings.Count(sockets, "\n") != 1 || !strings.Contains(sockets, c.Guests[0].IPv6.String()) {
			t.Errorf("listening at:\n%s", sockets)
		}
	})
	t.Run("only a duplicate address", func(t *testing.T) {
		c.start(t, "--host vm1,vm3 if_include=docker0", traffic, "one 1").fails(hang, "link to rank 1 on vm3: cannot connect", "172.17.0.1", "if_include")
	})
}

func TestDeathsInGuests(t *testing.T) {
	c := boot(t, vmtest.Config{})
	vm1, vm2 := c.Guests[0], c.Guests[1]
	// free has each guest look for its own dead processes, as its next job would.
	free := func(t *testing.T, guests ...*vmtest.Guest) int64 {
		var status struct {
			Free int64 `json:"free_bytes"`
		}
		for _, g := range guests {
			Check(t, json.Unmarshal([]byte(shell(t, g, "xsctl region status --json")), &status))
		}
		return status.Free
	}
	c.limitMpirunsWait(t)
	c.start(t, "--host vm1,vm2", traffic, "all 1").passes()
	before := free(t, vm1)
	expectFree := func(t *testing.T, guests ...*vmtest.Guest) {
		t.Helper()
		if now := free(t, guests...); now != before {
			t.Errorf("%d bytes are free, and %d were", now, before)
		}
	}
	killGuest := func(t *testing.T) {
		j := c.start(t, "--host vm1,vm2 peer_timeout=3", traffic, "until never")
		j.ready()
		vm2.Kill()
		j.fails(13*time.Second, "link to rank 1 on vm2", "does not answer", "peer_timeout", "tcp_retries2")
		if free(t, vm1) == before {
			t.Error("a timeout freed the pages of a guest that might only have been paused")
		}
	}

	t.Run("a pause loses nothing", func(t *testing.T) {
		c.pause(t, 6*time.Second, "peer_timeout=20", viaRegion)
		expectFree(t, vm1)
	})
	t.Run("a killed rank", func(t *testing.T) {
		c.killedRank(t)
		expectFree(t, vm2, vm1)
	})
	t.Run("a killed guest that boots again", func(t *testing.T) {
		killGuest(t)
		Check(t, vm2.Restart(t.Context()))
		c.start(t, "--host vm1,vm2", traffic, "all 1").passes().routes(0, viaRegion)
		expectFree(t, vm1)
	})
	t.Run("a killed guest that is reclaimed", func(t *testing.T) {
		killGuest(t)
		shell(t, vm1, "xsctl region reclaim --uuid "+vm2.UUID)
		expectFree(t, vm1)
	})
}

func TestLiveMigrationWithPmem(t *testing.T) {
	t.Parallel()
	liveMigration(t, grant.Pmem, vmtest.Pmem)
}
