package socket

import (
	"fmt"
	"net"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/pool"
	. "github.com/xensock/xensock/internal/testkit"
)

const testLinkPort = 5001

// A network is an isolated test's dialer and listener. If they are apart, the listener's
// sockets are in a second network namespace, so that links are TCP connections.
type network struct {
	trial
	t     *testing.T
	cfg   Config
	apart bool
	far   chan func() // runs in the listener's namespace
}

func newNetwork(t *testing.T, apart bool, domains ...shm.DomainID) *network {
	n := &network{t: t, apart: apart, far: make(chan func())}
	n.cfg = Config{
		Pool: pool.New(""), Backends: pool.Options{Kinds: []shm.Kind{shm.Region}, Region: RegionFile(t, 32<<20), KeepSlow: true},
		RingSize: 64 << 10, HandshakeTimeout: time.Minute, Domains: domains,
	}
	go func() {
		runtime.LockOSThread()
		for f := range n.far {
			f()
		}
	}()
	Check(t, Shell("ip link set lo up"))
	if apart {
		n.atListener(func() error { return unix.Unshare(unix.CLONE_NEWNET) })
		var thread int
		n.atListener(func() error { thread = unix.Gettid(); return nil })
		Check(t, Shell(fmt.Sprintf("ip link add near type veth peer name far netns %d; ip address add 10.9.0.1/24 dev near; ip link set near up", thread)))
		n.atListener(func() error { return Shell("ip address add 10.9.0.2/24 dev far; ip link set far up") })
	}
	n.dialer = Must(Open(&n.cfg))
	n.listen()
	return n
}

func (n *network) atListener(f func() error) {
	n.t.Helper()
	result := make(chan error)
	n.far <- func() { result <- f() }
	Check(n.t, <-result)
}

// listen makes a listener with a hub of its own, as a new process would have.
func (n *network) listen() {
	n.cfg.HandshakeTimeout++
	address := "127.0.0.1:5000"
	if n.apart {
		address = "10.9.0.2:5000"
	}
	hub := Must(Open(&n.cfg))
	n.atListener(func() error {
		tcp, err := hub.ListenTCP(n.t.Context(), net.ListenConfig{}, "tcp", address)
		if err != nil {
			return err
		}
		n.listener, err = hub.Listen(tcp.(*net.TCPListener), ListenConfig{LinkPort: testLinkPort, Backlog: 10, Full: func() bool { return false }})
		return err
	})
}

// joined returns a connection that has a lane at both ends, and the two ends of its link.
func (n *network) joined() (conns [2]*Conn, links [2]*link) {
	dial := n.dialer.BeginDial()
	n.dialer.retain()
	conns[0] = dial.Finish(Must(net.DialTCP("tcp", nil, n.listener.tcp.Addr().(*net.TCPAddr))))
	conns[0].Start(shm.NoDomain)
	conns[1] = Must(n.listener.Accept())
	conns[0].dialer.hurry()
	for i, c := range conns {
		Check(n.t, c.SetDeadline(time.Now().Add(time.Minute)))
		Eventually(n.t, "the writer has a lane, which it gets after the connection", func() bool {
			c.writer.mu.Lock()
			defer c.writer.mu.Unlock()
			return c.writer.lane != nil
		})
		links[i] = c.lane().link
	}
	if links[0].peer.SameKernel == n.apart {
		n.t.Fatal("the link has the wrong kind of stream")
	}
	return conns, links
}

// firewall replaces the rules for packets that leave and enter the dialer's namespace.
func (n *network) firewall(rules ...string) {
	script := "flush ruleset; add table ip f"
	for _, hook := range []string{"input", "output"} {
		script += fmt.Sprintf("; add chain ip f %s { type filter hook %[1]s priority 0; }", hook)
		for _, rule := range rules {
			script += fmt.Sprintf("; add rule ip f %s %s", hook, rule)
		}
	}
	Check(n.t, Shell("nft '"+script+"'"))
}

// drop makes all packets from and to a port vanish.
func (n *network) drop(port int) {
	n.firewall(fmt.Sprint("tcp sport ", port, " drop"), fmt.Sprint("tcp dport ", port, " drop"))
}

// onBothStreams runs a test with links that are Unix sockets, and with ones that are TCP connections.
func onBothStreams(t *testing.T, test func(t *testing.T, apart bool)) {
	t.Parallel()
	for name, apart := range map[string]bool{"unix": false, "tcp": true} {
		t.Run(name, func(t *testing.T) {
			if IsIsolated(t) {
				test(t, apart)
			}
		})
	}
}
