package dropin

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/internal/sys/tcpstate"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/shmtest"
)

func init() {
	parts["guest"] = playGuest
	parts["client"] = playClient
}

const routerVariable = "DROPIN_TEST_ROUTER"

// isRouter reports whether the test has a network namespace to itself. If not, it runs the
// test again in one.
func isRouter(t *testing.T) bool {
	if os.Getenv(routerVariable) != "" {
		Check(t, runCommands("ip link set lo up"), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
		return true
	}
	t.Parallel()
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$", "-test.timeout=5m")
	cmd.Env = append(os.Environ(), routerVariable+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		t.Skip("no user namespaces:", err)
	} else if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()+" ") {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}

func runCommands(lines ...string) error {
	for _, line := range lines {
		words := strings.Fields(line)
		if output, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", line, err, output)
		}
	}
	return nil
}

// playGuest takes an address, the value of tcp_timestamps, and another part with its
// arguments. It plays that once it has been given an interface. Its router is host 1.
func playGuest(args []string) error {
	for Second(net.InterfaceByName("eth0")) != nil {
		time.Sleep(10 * time.Millisecond)
	}
	err := runCommands("ip link set lo up", "ip address add "+args[0]+"/24 dev eth0", "ip link set eth0 up", "ip route add default via "+routerOf(args[0]))
	if err := errors.Join(err, os.WriteFile("/proc/sys/net/ipv4/tcp_timestamps", []byte(args[1]), 0)); err != nil {
		return err
	}
	return parts[args[2]](args[3:])
}

func routerOf(guest string) string { return guest[:strings.LastIndex(guest, ".")] + ".1" }

// Every guest uses the same ports, so that only its address tells it from another.
const (
	clientPort  = 20000
	servicePort = ":7000"
)

// playClient takes a region, an address, its own name, and that of the server that must
// answer. Its first bytes are the same as any client's. It says how its first attempt to join
// has ended, and later which path its bytes have taken. It goes on until it is killed.
func playClient(args []string) error {
	d := xensock.Dialer{Config: childConfig(args[0]), Net: net.Dialer{LocalAddr: &net.TCPAddr{Port: clientPort}, Timeout: patience}}
	c, err := d.Dial("tcp", args[1])
	if err != nil {
		return err
	}
	if err := c.SetDeadline(time.Now().Add(2 * patience)); err != nil {
		return err
	}
	for range 4 {
		if _, err := request(c, "hello"); err != nil {
			return err
		}
	}
	ask := asker(c, args[2], args[3])
	// A wrong join would leave a request waiting for its reply.
	var reported atomic.Bool
	go func() {
		// An attempt decides nothing if a listener was too slow for it.
		var s xensock.Status
		for decided := false; !decided; time.Sleep(time.Millisecond) {
			tried := hasTriedToJoin(c)
			s = status(c)
			decided = tried && !strings.Contains(s.Why, "a card for the address has not answered")
		}
		fmt.Printf("shared=%v: %s\n", s.Shared, s.Why)
		reported.Store(true)
	}()
	for after := 0; ; time.Sleep(2 * time.Millisecond) {
		if err := ask(); err != nil {
			return fmt.Errorf("%w: %v", err, status(c))
		}
		if reported.Load() {
			after++
		}
		if after == 200 {
			s := status(c)
			fmt.Printf("shared=%v: %s\n", s.SharedBytes.Sent > 0 && s.SharedBytes.Received > 0, s.Why)
		}
	}
}

// A host has guests, each in a network namespace of its own, with a region in common.
type host struct {
	t          *testing.T
	region     string
	timestamps string
}

// newHost is for a router, whose environment is its own to change.
func newHost(t *testing.T, timestamps, key string) *host {
	Check(t, os.Setenv(keyVariable, key))
	return &host{t, RegionFile(t, 16<<20), timestamps}
}

// start leaves the guest waiting for an interface.
func (h *host) start(address, part string, args ...string) *shmtest.Child {
	return shmtest.StartChild(h.t, "guest", syscall.CLONE_NEWNET, append([]string{address, h.timestamps, part, h.region}, args...)...)
}

// routed starts a guest with a cable to the router.
func (h *host) routed(address, part string, args ...string) *shmtest.Child {
	guest := h.start(address, part, args...)
	pid := strconv.Itoa(guest.Process.Pid)
	Check(h.t, runCommands(
		"ip link add to"+pid+" type veth peer name eth0 netns "+pid,
		"ip address add "+routerOf(address)+"/24 dev to"+pid,
		"ip link set to"+pid+" up",
	))
	return guest
}

func (h *host) awaitListening(server *shmtest.Child) {
	h.t.Helper()
	if line := server.Line(); Second(netip.ParseAddrPort(line)) != nil {
		h.t.Fatal(line, server.Kill())
	}
}

func (h *host) wantOutcome(client *shmtest.Child, shared bool, why string) {
	h.t.Helper()
	for _, why := range []string{why, ""} {
		if line := client.Line(); !strings.HasPrefix(line, fmt.Sprintf("shared=%v:", shared)) || !strings.Contains(line, why) {
			h.t.Fatalf("the client says %q, want shared=%v and %q", line, shared, why)
		}
	}
}

// wantNoComplaint ends the guests, of which the clients must come first.
func (h *host) wantNoComplaint(guests ...*shmtest.Child) {
	h.t.Helper()
	for _, guest := range guests {
		if said := guest.Kill(); said != "" {
			h.t.Error(said)
		}
	}
}

// defaultListenerSavesSYNs is false where net.Listen makes one for Multipath TCP.
func defaultListenerSavesSYNs(t *testing.T) (saves bool) {
	l := Must(net.Listen("tcp", anyPort))
	defer l.Close()
	Check(t, Must(l.(syscall.Conn).SyscallConn()).Control(func(fd uintptr) { saves = tcpstate.SaveSYNs(int(fd)) == nil }))
	return saves
}

// A connection whose SYN cannot be checked needs a key, or else is told the cure.
func TestGuestsWithADirectRouteJoin(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ way, timestamps, key, cure string }{
		"Listen":                   {way: "listen", timestamps: "1"},
		"Wrap of plain TCP":        {way: "wrap plain TCP", timestamps: "1"},
		"Wrap of the default":      {way: "wrap", timestamps: "1", cure: "SetMultipathTCP"},
		"Wrap with a key":          {way: "wrap", timestamps: "1", key: "secret"},
		"no timestamps":            {way: "listen", timestamps: "0", cure: "tcp_timestamps"},
		"a key for the timestamps": {way: "listen", timestamps: "0", key: "secret"},
	} {
		t.Run(name, func(t *testing.T) {
			if !isRouter(t) {
				return
			}
			if c.way == "wrap" && defaultListenerSavesSYNs(t) {
				c.cure = ""
			}
			h := newHost(t, c.timestamps, c.key)
			server := h.routed("10.0.2.2", "server", c.way, servicePort, "A")
			h.awaitListening(server)
			client := h.routed("10.0.1.2", "client", "10.0.2.2"+servicePort, "only", "A")
			h.wantOutcome(client, c.cure == "", c.cure)
			h.wantNoComplaint(client, server)
		})
	}
}

// The victim dials A, but the router sends it to B. It also gives another client's connection
// to A the victim's address and port. So A has a connection with just the addresses that the
// victim claims, over a link that no NAT has touched.
func TestNATNeverJoinsTheWrongConnections(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ way, timestamps, key, why string }{
		"Listen":        {way: "listen", timestamps: "1", why: "same SYN"},
		"Wrap":          {way: "wrap", timestamps: "1", why: "SYN"},
		"no timestamps": {way: "listen", timestamps: "0", why: "no timestamp"},
		"Key":           {way: "listen", timestamps: "0", key: "secret", why: "same bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			if !isRouter(t) {
				return
			}
			h := newHost(t, c.timestamps, c.key)
			Check(t, runCommands(
				"nft add table ip nat",
				"nft add chain ip nat before { type nat hook prerouting priority 0 ; }",
				"nft add chain ip nat after { type nat hook postrouting priority 0 ; }",
				"nft add rule ip nat before ip saddr 10.0.1.2 tcp dport 7000 dnat to 10.0.3.2",
				"nft add rule ip nat after ip saddr 10.0.4.2 tcp dport 7000 snat to 10.0.1.2",
			))
			a := h.routed("10.0.2.2", "server", c.way, servicePort, "A")
			b := h.routed("10.0.3.2", "server", c.way, servicePort, "B")
			h.awaitListening(a)
			h.awaitListening(b)
			other := h.routed("10.0.4.2", "client", "10.0.2.2"+servicePort, "other", "A")
			h.wantOutcome(other, false, "no such connection")
			victim := h.routed("10.0.1.2", "client", "10.0.2.2"+servicePort, "victim", "B")
			h.wantOutcome(victim, false, c.why)
			h.wantNoComplaint(victim, other, a, b)
		})
	}
}

// Two networks have the same addresses, ports and first bytes, and each client sees both cards.
func TestNetworksWithEqualAddressesJoinTheirOwnConnections(t *testing.T) {
	if !isRouter(t) {
		return
	}
	h := newHost(t, "1", "")
	var clients, servers []*shmtest.Child
	for _, name := range []string{"A", "B"} {
		server := h.start("10.0.1.3", "server", "listen", servicePort, name)
		client := h.start("10.0.1.2", "client", "10.0.1.3"+servicePort, "of "+name, name)
		servers, clients = append(servers, server), append(clients, client)
		// The client's end of the cable waits here until both servers listen.
		Check(t, runCommands(fmt.Sprintf("ip link add cable%s type veth peer name eth0 netns %d", name, server.Process.Pid)))
		h.awaitListening(server)
	}
	for i, name := range []string{"A", "B"} {
		Check(t, runCommands(fmt.Sprintf("ip link set cable%s netns %d name eth0", name, clients[i].Process.Pid)))
	}
	for _, client := range clients {
		h.wantOutcome(client, true, "")
	}
	h.wantNoComplaint(append(clients, servers...)...)
}

func TestListenersThatShareAPortJoinTheirOwnConnections(t *testing.T) {
	t.Parallel()
	onEachBackend(t, func(t *testing.T, cfg xensock.Config) {
		_, address := startServer(t, cfg.Region, "reuseport", anyPort, "A")
		startServer(t, cfg.Region, "reuseport", address, "B")
		served := map[string]int{}
		var rounds []func() error
		Eventually(t, "each server has had several connections", func() bool {
			c := dial(t, cfg, address)
			name, err := request(c, string(askName))
			Check(t, err)
			ask := asker(c, len(rounds), name)
			rounds = append(rounds, ask)
			Check(t, untilShared(c, ask))
			served[name]++
			return min(served["A"], served["B"]) >= 4
		})
		Check(t, Together(rounds...))
	})
}
