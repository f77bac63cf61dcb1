//go:build mpi && guests && long

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/vmtest"
)

// TestSockets has what TestTwoGuests and TestXenGuests leave out. Nothing here
// spins for long, and one guest mostly waits for the other, so clusters run side by side.
func TestSockets(t *testing.T) {
	for _, kind := range []grant.Kind{grant.Xen, grant.Region} {
		for _, network := range []string{"tcp", "vm"} {
			t.Run(fmt.Sprint(kind, " ", network), func(t *testing.T) {
				t.Parallel()
				sockets(t, kind, network)
			})
		}
	}
}

func sockets(t *testing.T, kind grant.Kind, network string) {
	cfg := vmtest.Config{NoNetwork: network == "vm", RegionSize: 128 << 20}
	if kind == grant.Xen {
		cfg.Hypervisor, cfg.RegionSize = vmtest.Xen, 0
	}
	c := boot(t, cfg)
	vm1, vm2 := c.Guests[0], c.Guests[1]
	names := []string{"Nettest", "NettestThroughAnotherProcess", "IdleConnections", "ChurnLeavesNothing"}
	if cfg.NoNetwork {
		names = append(names, briefSocketTests...)
		c.inEach(t, `test "$(ls /sys/class/net)" = lo`)
	} else {
		names = append(names, "StrangersHoldNothingUp")
	}
	if kind == grant.Xen && !cfg.NoNetwork {
		t.Run("1000 links", func(t *testing.T) { c.churn(t, 1000) })
	}
	peers := c.serveSockets(t, kind, network)

	t.Run("the socket's tests", func(t *testing.T) { peers.pass(t, names...) })
	if kind == grant.Xen && !cfg.NoNetwork { // the other back ends have it without guests
		t.Run("nettest with the race detector", func(t *testing.T) {
			peers.passIn(t, goProgram(t, "socket-race-tests", ".", "test", "-c", "-race"), "Nettest")
		})
	}
	t.Run("gRPC", func(t *testing.T) {
		example := goProgram(t, "grpc", "examples/grpc", "build") + " -network " + network
		server := startDaemon(t, vm2, example+" -listen "+peers.address).says(t, "")
		if out := shell(t, vm1, example+" -dial "+server); !strings.HasPrefix(out, "SERVING path=shm") || !strings.Contains(out, kind.String()+" back end") {
			t.Error(out)
		}
	})
	if kind == grant.Xen && cfg.NoNetwork {
		t.Run("doctor", c.xenDoctor)
	}
	t.Run("a destroyed guest", func(t *testing.T) {
		survivor := startDaemon(t, vm1, "socket-tests -outlive"+peers.flags)
		if line := survivor.says(t, ""); line != "<nil>" {
			t.Fatal(line)
		}
		if kind == grant.Xen && cfg.NoNetwork {
			awaitXenConnection(t, vm1)
		}
		vm2.Kill()
		if line, want := survivor.says(t, ""), fmt.Sprintf("reset=%v timeout=%v", kind == grant.Xen, kind != grant.Xen); !strings.HasPrefix(line, want) {
			t.Errorf("%s; want %s", line, want)
		}
	})
}

// churn checks, while both processes still run, that their closed links hold
// no event channel, no mapping, and no page of the guests' grant budgets.
func (c cluster) churn(t *testing.T, links int) {
	c.install(t, goProgram(t, "linkpeer", "internal/bench/linkpeer", "build"))
	ports := func() string {
		return shell(t, c.Dom0(0), "lsevtchn 1 | wc -l; lsevtchn 2 | wc -l")
	}
	before := ports()
	// A leak of one page a link would end the run early, with shared memory required.
	// Ten open links hold 20, and those just closed count until the peer has let go.
	for _, g := range c.Guests {
		shell(t, g, "echo 128 > "+grantLimit)
		defer shell(t, g, "echo 1024 > "+grantLimit)
	}
	var ends []*daemon
	for rank, g := range c.Guests {
		ends = append(ends, startDaemon(t, g, fmt.Sprint("linkpeer churn ", rank, " record ", links)))
	}
	for _, end := range ends {
		if line := end.saysWithin(t, 2*hang, ""); line != "closed" {
			t.Fatal(line)
		}
	}
	if after := ports(); after != before {
		t.Errorf("event channels: %q before, %q after", before, after)
	}
	for _, g := range c.Guests {
		if maps := shell(t, g, "cat /proc/[0-9]*/maps 2>/dev/null | grep /dev/xen/gnt || true"); maps != "" {
			t.Errorf("%s still maps grants:\n%s", g.Name, maps)
		}
	}
}
