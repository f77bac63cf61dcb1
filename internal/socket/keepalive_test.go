package socket

import (
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestAFirewallDoesNotForgetAConnectionThatIsBusyInALane(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	const memory = 5 // seconds
	n := newNetwork(t, true)
	n.firewall("ct state invalid drop")
	Check(t,
		os.WriteFile("/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_established", fmt.Append(nil, memory), 0),
		os.WriteFile("/proc/sys/net/netfilter/nf_conntrack_tcp_loose", []byte("0"), 0))
	conns, _ := n.joined()
	settings := func(c *Conn) (s keepAliveSettings) {
		c.control(func(fd int) { s, _ = keepAliveOf(fd) })
		return s
	}
	// Neither end asks for probes. The dialer's short times only let the firewall's memory be short.
	for i, period := range []time.Duration{time.Second, time.Hour} {
		off := net.KeepAliveConfig{Idle: period, Interval: period}
		Check(t, conns[i].WithOptions(func() error { return conns[i].TCP().SetKeepAliveConfig(off) }))
	}
	program := [2]keepAliveSettings{settings(conns[0]), settings(conns[1])}
	for range 20 * (memory + 2) {
		Check(t, converse(conns, 10))
		time.Sleep(time.Second / 20)
	}
	wantNoTCP(t, conns)
	Eventually(t, "long times have been shortened", func() bool {
		Check(t, converse(conns, 10))
		return settings(conns[1]) == keepAliveSettings{1, probePeriod, probePeriod, probeCount}
	})
	Check(t, conns[0].CloseWrite())
	Eventually(t, "the FIN has got through the firewall", func() bool { return conns[1].poll().PeerClosed })

	Check(t, Must(conns[0].SyscallConn()).Control(func(fd uintptr) {
		if seen, _ := keepAliveOf(int(fd)); seen != program[0] {
			t.Errorf("the program has set %+v, and sees %+v", program[0], seen)
		}
	}))
	Eventually(t, "an idle connection has the program's settings", func() bool { return settings(conns[1]) == program[1] })
}
