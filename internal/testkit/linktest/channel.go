package linktest

import (
	"net"
	"testing"

	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/testkit"
)

// Pinned is Fixed for a link that never uses TCP, as on the vm network.
type Pinned struct{ Fixed }

// Pinned is that of link.Backends.
func (Pinned) Pinned() bool { return true }

// Channel takes over a TCP connection, as a control channel that is served until the test ends.
func Channel(t testing.TB, conn net.Conn) control.Channel {
	defer conn.Close()
	poller := testkit.Must(control.NewPoller())
	t.Cleanup(poller.Close)
	return testkit.Must(poller.NewChannel(conn))
}
