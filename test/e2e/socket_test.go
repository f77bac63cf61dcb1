//go:build mpi && guests

package e2e

import (
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/vmtest"
)

// These are the root package's tests that can have their peers in another guest.
var briefSocketTests = strings.Fields(`
	Keys Domains Backlog Addresses EveryByteArrives OneThread BothEndsOnOneCore ConcurrentWritesStayWhole
	CloseWriteNeedsNoRoom CloseEndsBlockedCalls InPlaceFunctionsMayPanic NoAllocations AForgottenConnectionIsClosed
	DataOutlivesItsWriter DataOutlivesItsWriterForAStoppedReader AKilledPeerIsAnError AStoppedPeer AWriteFromReadInPlaceSeesTheEnd`)

// socketPeers are served in vm2, for the root package's tests in vm1.
type socketPeers struct {
	cluster
	address string // for a listener in vm2
	flags   string // which lead the tests to their peers
}

func (c cluster) serveSockets(t *testing.T, kind grant.Kind, network string) socketPeers {
	c.install(t, goProgram(t, "socket-tests", "test/socket", "test", "-c"))
	s := socketPeers{c, ":0", fmt.Sprint(" -network ", network, " -backend ", uint8(kind))}
	if network == "tcp" {
		s.address = netip.AddrPortFrom(c.Guests[1].IPv4, 0).String()
	}
	s.flags += " -peer " + startDaemon(t, c.Guests[1], "socket-tests -serve "+s.address+s.flags).says(t, "")
	return s
}

// pass runs the tests of these names.
func (s socketPeers) pass(t *testing.T, names ...string) {
	var out strings.Builder
	both := io.MultiWriter(&out, t.Output())
	args := strings.Fields("socket-tests" + s.flags + " -test.v -test.timeout=15m -test.parallel=1 -test.run=^Test(" + strings.Join(names, "|") + ")$")
	err := s.Guests[0].Run(t.Context(), vmtest.Cmd{Args: args, Stdout: both, Stderr: both})
	if passed := strings.Count(out.String(), "\n--- PASS: "); err != nil || passed != len(names) {
		t.Fatalf("%d of %d tests passed: %v", passed, len(names), err)
	}
}
