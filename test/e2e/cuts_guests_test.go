//go:build mpi && guests

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// linkFlows selects, for ss, the live connections of ranks that were started with port_min=7000.
const linkFlows = "state established '( sport = :7000 or dport = :7000 )'"

// cuts has each guest's kernel reset the connection of a job, and then has vm2 drop that one flow in silence.
func (c cluster) cuts(t *testing.T, parameters, via string) {
	dir := Must(os.MkdirTemp(c.dir, "cuts"))
	// A busy rank starves the guest's commands, so they are loaded first, and the job rests for long.
	c.inEach(t, "ss -Htn; ip rule")
	const options = " --host vm1,vm2 -x TRAFFIC_REST=1000000 port_min=7000 peer_timeout=20 "
	j := startCutJob(t, c.launcher, openMPI4, dir, 2, napping(t)+options+parameters, "rounds")
	vm2 := c.Guests[1]
	for _, g := range c.Guests[:2] {
		// With -K, ss lists only what it has destroyed.
		j.await("a connection has been reset", func() bool { return shell(t, g, "ss -HtnK "+linkFlows) != "" })
		j.awaitRounds(1)
	}

	dropped := j.onlyFlow(vm2)
	rule := fmt.Sprintf(" ipproto tcp sport %s dport %s blackhole", dropped.localPort, dropped.remotePort)
	shell(t, vm2, "ip rule add"+rule)
	defer shell(t, vm2, "ip rule delete"+rule)
	j.await("another flow has replaced it", func() bool { return j.onlyFlow(vm2) != dropped })
	j.awaitRounds(2)
	j.tell("stop")
	j.passesQuietly(via)
}

type guestFlow struct{ localPort, remotePort string }

// onlyFlow waits until the rank in a guest has just one connection.
func (j cutJob) onlyFlow(g *vmtest.Guest) guestFlow {
	var columns []string // the two queues and the two addresses
	j.await("the link has one connection", func() bool {
		columns = strings.Fields(shell(j.t, g, "ss -Htn "+linkFlows))
		return len(columns) == 4
	})
	port := func(address string) string { return address[strings.LastIndex(address, ":")+1:] }
	return guestFlow{port(columns[2]), port(columns[3])}
}
