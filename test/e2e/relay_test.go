//go:build mpi && guests && long

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// The ports of relaypeer in vm2.
const (
	exposed4, exposed6 = "10.77.0.2:7001", "[fd77::2]:7001"
	notExposed         = "10.77.0.2:7002"
	onLoopback         = "10.77.0.2:7003" // exposed, but bound to 127.0.0.1
	closedPort         = "10.77.0.2:7004" // exposed
	onlyIPv6           = "10.77.0.2:7005" // exposed
	exposedElsewhere   = "10.77.0.3:7001" // in vm3, which is on another host

	servePeer  = "peer serve tcp/:7001 tcp/:7002 tcp/127.0.0.1:7003 tcp6/:7005 udp/" + exposed4
	serveRelay = "xsctl relay --expose 7001,7003-7005 --expose 5201,6379,6380,8080"
	steered    = "xsctl run -- "
)

// TestRelay has clients in vm1 and servers in vm2. vm3 is not of their group.
func TestRelay(t *testing.T) {
	t.Parallel()
	c := boot(t, vmtest.Config{Guests: 3, Hosts: 2})
	c.installRelays(t)
	vm1, vm2, vm3 := c.Guests[0], c.Guests[1], c.Guests[2]

	t.Run("what is missing is named", func(t *testing.T) {
		const without = `unshare -m sh -c 'umount -l "$0"; exec "$@"' `
		refuses(t, vm1, without+"/sys/fs/cgroup xsctl relay", "cgroup v2 is not mounted")
		refuses(t, vm1, without+"/sys/fs/cgroup xsctl run true", "cgroup v2 is not mounted")
		refuses(t, vm1, "rmmod tun; xsctl relay --expose 80", "modprobe tun")
		shell(t, vm1, "modprobe tun")
		refuses(t, vm1, "peer without-bpf xsctl relay", "this kernel lacks eBPF maps")
		refuses(t, vm1, "xsctl relay --cgroup /misspelt", "/sys/fs/cgroup/misspelt: no such file")
		refuses(t, vm1, "setpriv --bounding-set -bpf,-sys_admin xsctl relay", "lacks CAP_BPF (")
		refuses(t, vm1, "setpriv --bounding-set -net_admin xsctl relay", "lacks CAP_NET_ADMIN (")
	})
	c.inEach(t, "mkdir /sys/fs/cgroup/service")
	server := startDaemon(t, vm2, servePeer)
	outsider := startDaemon(t, vm3, "peer serve tcp/:7001")
	far := startDaemon(t, vm2, serveRelay)
	startDaemon(t, vm3, serveRelay)
	server.says(t, "listening")
	outsider.says(t, "listening")
	far.says(t, "ready")

	t.Run("with no relay", func(t *testing.T) {
		gives(t, vm1, steered+"peer paths "+exposed4,
			"xsctl: connections go directly for now: no relay is running in this guest (start xsctl relay, or xensock-relay.service)", "direct")
		refuses(t, vm1, "xsctl run --require --wait 0 touch /run/ran", "touch was not run, because its connections would go directly: no relay")
		gives(t, vm1, "timeout --signal INT 2 xsctl run --wait 1h touch /run/ran || echo $?; ! test -e /run/ran", "124")
		gives(t, vm1, "xsctl run --wait 0 sh -c 'exit 7' 2>/dev/null || echo $?", "7")
		gives(t, vm1, "xsctl flows --json --interval 1ms", `{"relay":false,"neighbours":[],"flows":[]}`)
	})
	// The second cgroup is steered twice over.
	near := startDaemon(t, vm1, "setpriv --bounding-set -all,+bpf,+net_admin xsctl relay --cgroup /service --cgroup /sys/fs/cgroup/xensock")
	t.Run("run waits for a relay that is starting", func(t *testing.T) {
		near.says(t, "relaying")
		gives(t, vm1, steered+"peer paths "+exposed4+" '"+exposed6+"'", "relayed", "relayed")
	})
	near.says(t, "connections to 10.77.0.3 go directly: the two relays share no memory")
	shell(t, vm1, steered+"peer await relayed "+exposed4+" "+exposed6)

	t.Run("run requires a server", func(t *testing.T) {
		const require = "xsctl run --require --wait 0 --to "
		gives(t, vm1, require+"vm2:7001 --to '"+exposed6+"' peer paths "+exposed4, "relayed")
		refuses(t, vm1, require+notExposed+" true", "the neighbour 10.77.0.2 does not offer port 7002")
		refuses(t, vm1, require+exposed4+","+exposedElsewhere+" true", "10.77.0.3 is not a neighbour")
	})
	t.Run("unmodified programs", func(t *testing.T) { c.relayPrograms(t) })
	t.Run("what is redirected, and the addresses at both ends", func(t *testing.T) {
		var places, want []string
		for _, p := range [][2]string{
			{exposed4, "relayed"}, {exposed6, "relayed"}, {"mapped/" + exposed4, "relayed"}, {"[fd77::2]:7005", "relayed"},
			{"10.77.0.1:0/" + exposed4, "relayed"}, {"[fd77::1]:0/" + exposed6, "relayed"},
			{"0.0.0.0:0/" + exposed4, "direct"}, {"device/" + exposed4, "direct"}, {"udp/" + exposed4, "direct"},
			{notExposed, "direct"}, {exposed4 + "/" + notExposed, "direct"}, {exposedElsewhere, "direct"},
			{closedPort, "refused"}, {onLoopback, "refused"}, {onlyIPv6, "refused"},
		} {
			places, want = append(places, p[0]), append(want, p[1])
		}
		gives(t, vm1, "set -f; "+steered+"peer paths "+strings.Join(places, " "), want...)
		gives(t, vm1, "peer paths "+exposed4, "direct")
		gives(t, vm1, steered+"unshare -n sh -c 'ip link set lo up; ip address add 10.77.0.1 dev lo; peer paths "+exposed4+"'", "network is unreachable")
	})
	t.Run("half-close and reset", func(t *testing.T) {
		// TCP itself shows that these are the right answers.
		for _, script := range []string{"peer behave direct " + exposed4, steered + "peer behave relayed " + exposed4} {
			gives(t, vm1, script,
				"echo to a late reader, past its half-close: intact",
				"from a server that closes at once: intact",
				`the server half-closes: "" and the end; there "more" and the end`,
				`the server resets: "last words" and a reset`,
				`the client resets: "last words" and a reset`,
				`the client resets after its half-close: "" and the end, then a reset`,
				"the client closes on a server that writes: a reset")
		}
	})
	t.Run("a port that opens and closes", func(t *testing.T) {
		open := func() *daemon {
			d := startDaemon(t, vm2, "peer serve tcp4/"+closedPort)
			shell(t, vm1, steered+"peer await relayed "+closedPort)
			return d
		}
		brief := open()
		near.signal(t, "STOP") // so that the news comes too late
		_ = brief.end(t, "KILL")
		caller := startDaemon(t, vm1, "xsctl run --wait 0 peer paths "+closedPort)
		caller.says(t, "connections go directly for now: the relay does not answer")
		shell(t, vm1, "until ss -tnH state established dst 127.0.0.1 | grep -q .; do sleep 0.1; done; kill -CONT "+near.pid)
		if got := caller.says(t, ""); got != "a reset" {
			t.Error("a race gave:", got)
		}
		shell(t, vm1, steered+"peer await refused "+closedPort+"; "+steered+"peer await relayed "+exposed4)
	})
	t.Run("no door is opened", func(t *testing.T) {
		holder := strings.Fields(shell(t, vm1, "peer pose 10.77.0.2:7707 7001 7002 7003 7004 7707 "+strings.Repeat("00", 16)+"/7001"))
		if want := []string{"reached", "refused", "refused", "refused", "refused", "refused"}; len(holder[0]) != 32 || !slices.Equal(holder[1:], want) {
			t.Errorf("a neighbour that asks for what was not reported: %q", holder)
		}
		far.says(t, "refused 10.77.0.1: port 7002 is not exposed")
		far.says(t, "refused 10.77.0.1: nothing listens at "+onLoopback)
		gives(t, vm3, "peer pose 10.77.0.2:7707 7001 "+holder[0]+"/7001", "none", "refused", "refused")
		far.says(t, "refused 10.77.0.3: it has not shown that it is in this guest's group")
		gives(t, vm2, "peer pose 127.0.0.1:7707 7003; peer pose 10.77.0.2:7707 7001", "none", "refused", "none", "refused")
		shell(t, vm2, "ip address add 10.99.0.2/32 dev lo")
		gives(t, vm1, "ip route add 10.99.0.2 via 10.77.0.2; peer pose 10.99.0.2:7707 7001", "none", "refused")
		far.says(t, "10.99.0.2 is not on the interface that leads to it")
		shell(t, vm2, "ip address del 10.99.0.2/32 dev lo")
		gives(t, vm1, `peer paths $(ss -4tlnH src 127.0.0.1 | awk '{print $4}')`, "a reset") // to the relay's door, uninvited
		gives(t, vm1, "echo nonsense | busybox nc 10.77.0.2 7707 >/dev/null 2>&1 || :; "+steered+"peer paths "+exposed4, "relayed")
		refuses(t, vm1, "xsctl relay --port 7708", "another relay is running")
	})
	t.Run("a running service's cgroup", func(t *testing.T) {
		const inService = `sh -c 'echo 0 >/sys/fs/cgroup/service/cgroup.procs; exec peer await relayed ` + exposed4 + `'`
		shell(t, vm1, inService+"; rmdir /sys/fs/cgroup/service; mkdir /sys/fs/cgroup/service; "+inService)
	})
	t.Run("flows", func(t *testing.T) { c.relayFlows(t) })
	t.Run("a drain", func(t *testing.T) {
		held := startDaemon(t, vm1, steered+"peer hold "+exposed4)
		held.says(t, "relayed")
		onNetwork := func() bool {
			before := networkBytes(t, vm1)
			if got := held.asked(t, "echo"); got != "intact" {
				t.Fatal(got)
			}
			return networkBytes(t, vm1)-before >= 1<<20
		}
		shell(t, vm2, "xsctl drain")
		shell(t, vm1, steered+"peer await direct "+exposed4)
		if !onNetwork() {
			t.Error("a drained guest's connection is not on the network")
		}
		shell(t, vm2, "xsctl resume")
		shell(t, vm1, steered+"peer await relayed "+exposed4)
		Eventually(t, "the connection is back on shared memory", func() bool { return !onNetwork() })
	})
	t.Run("a neighbour that hangs", func(t *testing.T) {
		far.signal(t, "STOP")
		near.says(t, "connections to 10.77.0.2 go directly: i/o timeout")
		gives(t, vm1, steered+"peer paths "+exposed4+" 2>/dev/null", "direct")
		far.signal(t, "CONT")
		shell(t, vm1, steered+"peer await relayed "+exposed4)
	})

	nothingStays := func(t *testing.T, g *vmtest.Guest) {
		Eventually(t, "the kernel has no eBPF object", func() bool { return shell(t, g, "peer objects") == "0\n" })
		gives(t, g, "ls /sys/class/net; ip route show table all | grep -e 192.0.0.8 -e 100:0: || :", "eth0", "lo")
	}
	serverIsReset := func(t *testing.T, held *daemon) {
		line := "the echo for " + strings.Fields(held.output())[2] + " ends with a reset"
		Eventually(t, line, func() bool { return strings.Contains(server.output(), line) })
	}
	t.Run("the server's relay is killed", func(t *testing.T) {
		held := c.holdRelayed(t)
		server.signal(t, "STOP")
		startDaemon(t, vm1, steered+"peer paths "+exposed4)
		shell(t, vm2, "until [ $(ss -tnH state established src 192.0.0.8 | wc -l) = 2 ]; do sleep 0.1; done")
		_ = far.end(t, "KILL")
		held.isReset(t)
		nothingStays(t, vm2)
		server.signal(t, "CONT")
		server.says(t, "a caller that has gone: 192.0.0.8")
		serverIsReset(t, held)
		near.says(t, "connections to 10.77.0.2 go directly")
		shell(t, vm1, steered+"peer await direct "+exposed4)
	})
	far = startDaemon(t, vm2, serveRelay+" --max-connections 1")
	shell(t, vm1, steered+"peer await relayed "+exposed4)
	t.Run("a full relay", func(t *testing.T) {
		held := c.holdRelayed(t)
		shell(t, vm1, steered+"peer await direct "+exposed4)
		refuses(t, vm1, "xsctl run --require --wait 0 --to "+exposed4+" true", "--max-connections")
		_ = held.end(t, "KILL")
		shell(t, vm1, steered+"peer await relayed "+exposed4)
	})
	t.Run("the client's relay is killed", func(t *testing.T) {
		held := c.holdRelayed(t)
		if shell(t, vm1, "peer objects") == "0\n" {
			t.Error("a running relay has no eBPF object")
		}
		_ = near.end(t, "KILL")
		held.isReset(t)
		nothingStays(t, vm1)
		gives(t, vm1, steered+"peer paths "+exposed4+" 2>/dev/null", "direct")
	})
	t.Run("no beacons, and an orderly stop", func(t *testing.T) {
		quiet := startDaemon(t, vm1, "xsctl relay --no-beacon --neighbour 10.77.0.2")
		quiet.says(t, "relaying")
		gives(t, vm1, "ss -ulnH; "+steered+"peer paths '"+exposed6+"' "+exposed4, "direct", "relayed")
		held := c.holdRelayed(t)
		Check(t, far.end(t, "TERM"))
		held.isReset(t)
		serverIsReset(t, held)
		Check(t, quiet.end(t, "TERM"))
		nothingStays(t, vm1)
		nothingStays(t, vm2)
	})
	if out := server.output(); strings.Contains(out, "a local caller") {
		t.Error(out)
	}
}

// holdRelayed tries until vm1 has a relayed connection open.
func (c cluster) holdRelayed(t *testing.T) (held *daemon) {
	Eventually(t, "a connection is relayed", func() bool {
		held = startDaemon(t, c.Guests[0], steered+"peer hold "+exposed4)
		if strings.HasPrefix(held.says(t, ""), "relayed") {
			return true
		}
		_ = held.end(t, "KILL")
		return false
	})
	return held
}

// isReset is for a daemon of "peer hold".
func (d *daemon) isReset(t *testing.T) {
	t.Helper()
	if got := d.asked(t, "read"); got != `"" and a reset` {
		t.Error("an open connection got:", got)
	}
}

// awaitPort waits until vm1's relay redirects a port of vm2, on both addresses.
func (c cluster) awaitPort(t *testing.T, port int) {
	Eventually(t, fmt.Sprint("port ", port, " is reported"), func() bool {
		return len(regexp.MustCompile(fmt.Sprint(`is a neighbour, .*\b`, port)).FindAllString(shell(t, c.Guests[0], "xsctl flows --interval 100ms"), -1)) == 2
	})
}

func (c cluster) relayIperf(t *testing.T, runs ...string) {
	const payload = 32 << 20
	iperf := startDaemon(t, c.Guests[1], "iperf3 --server --forceflush")
	for _, options := range runs {
		iperf.says(t, "Server listening")
		c.awaitPort(t, 5201)
		var result struct {
			End struct {
				Received struct{ Bytes int } `json:"sum_received"`
			}
		}
		out := c.relays(t, payload, fmt.Sprint(steered, "iperf3 --json --bytes ", payload, " ", options))
		// It stops counting when the sender is done, whatever is still on its way.
		Check(t, json.Unmarshal([]byte(out), &result))
		if result.End.Received.Bytes < payload/2 {
			t.Error(out)
		}
		iperf.says(t, "Accepted connection from "+map[bool]string{false: "10.77.0.1,", true: "fd77::1,"}[strings.Contains(options, "::")])
	}
}

func (c cluster) relayPrograms(t *testing.T) {
	vm1, vm2 := c.Guests[0], c.Guests[1]
	const size = 4 << 20
	file := make([]byte, size)
	rand.Read(file)
	Check(t, os.WriteFile(filepath.Join(c.dir, "file"), file, 0o644))
	c.inEach(t, "mkdir /run/www; cp file /run/www")
	const isTheFile = " | cmp - /run/www/file"

	t.Run("iperf3", func(t *testing.T) { c.relayIperf(t, "-c 10.77.0.2", "-c fd77::2 --reverse --parallel 2 --zerocopy") })
	t.Run("curl, and a static wget", func(t *testing.T) {
		startDaemon(t, vm2, "busybox httpd -f -p 8080 -h /run/www")
		c.awaitPort(t, 8080)
		const curl = "curl -sS --noproxy '*' "
		for _, client := range []string{curl + "http://10.77.0.2:8080/file", curl + "'http://[fd77::2]:8080/file'", "busybox wget -qO- http://10.77.0.2:8080/file"} {
			c.relays(t, size, steered+client+isTheFile)
		}
		if share, _ := c.share(t, size, curl+"http://10.77.0.2:8080/file"+isTheFile); share < 1 {
			t.Errorf("the counters show only %.2f of a direct transfer", share)
		}
	})
	t.Run("Redis", func(t *testing.T) {
		// Debian's redis-server is this link, in a package that also starts a service.
		shell(t, vm2, "ln -s $(command -v redis-check-rdb) /run/xsvm/bin/redis-server")
		startDaemon(t, vm2, "redis-server --save '' --protected-mode no")
		startDaemon(t, vm2, "redis-server --save '' --port 6380")
		c.awaitPort(t, 6379)
		const cli = steered + "redis-cli -h 10.77.0.2 "
		c.relays(t, 2*size, fmt.Sprint(cli, "-x set key </run/www/file; ", cli, "get key | head -c ", size, isTheFile))
		if out := shell(t, vm1, cli+"client info"); !regexp.MustCompile(` addr=10.77.0.1:\d+ laddr=10.77.0.2:6379 `).MatchString(out) {
			t.Error(out)
		}
		shell(t, vm1, steered+"redis-benchmark -h fd77::2 -c 10 -n 500 -t incr -q")
		gives(t, vm1, cli+"get counter:__rand_int__", "500")
		// Protected mode lets in only local callers.
		c.awaitPort(t, 6380)
		refuses(t, vm1, cli+"-e -p 6380 ping", "DENIED")
	})
}

func (c cluster) relayFlows(t *testing.T) {
	vm1, vm2 := c.Guests[0], c.Guests[1]
	type flow struct {
		Local, Peer netip.AddrPort
		Path        string
		Sent        int `json:"sent_per_second"`
		Received    int `json:"received_per_second"`
	}
	list := func(g *vmtest.Guest) []flow {
		var report struct{ Flows []flow }
		Check(t, json.Unmarshal([]byte(shell(t, g, "xsctl flows --json")), &report))
		return report.Flows
	}
	var want []flow
	for _, f := range [][3]string{{steered, exposed4, "relayed"}, {"", exposed4, "movable"}, {"", notExposed, "neighbour"}, {"", exposedElsewhere, "direct"}} {
		local := strings.Fields(startDaemon(t, vm1, f[0]+"peer hold "+f[1]).says(t, ""))[1]
		want = append(want, flow{Local: netip.MustParseAddrPort(local), Peer: netip.MustParseAddrPort(f[1]), Path: f[2]})
	}
	has := func(g *vmtest.Guest, want []flow) {
		if got := list(g); len(got) != len(want) || slices.ContainsFunc(want, func(f flow) bool { return !slices.Contains(got, f) }) {
			t.Errorf("%s has the flows\n%v, not\n%v", g.Name, got, want)
		}
	}
	has(vm1, want)
	for i, f := range want {
		want[i].Local, want[i].Peer = f.Peer, f.Local
	}
	has(vm2, want[:3])
	if out := shell(t, vm1, "xsctl flows --interval 1ms"); !regexp.MustCompile(exposed4 + ` +0.000 +0.000 +direct; to a neighbour, and could be moved\n`).MatchString(out) {
		t.Error(out)
	}

	// A flow of 1 MB/s comes first, at about that rate.
	startDaemon(t, vm2, "iperf3 --server")
	c.awaitPort(t, 5201)
	startDaemon(t, vm1, steered+"iperf3 -c 10.77.0.2 --bitrate 8M --length 32K --time 0")
	Eventually(t, "the busy flow shows its rate", func() bool {
		f := list(vm1)[0]
		return f.Peer.Port() == 5201 && f.Path == "relayed" && f.Sent > 500_000 && f.Sent < 2_000_000 && f.Received == 0
	})
}

// relayUnderXen adds only what differs there.
func (c cluster) relayUnderXen(t *testing.T) {
	c.installRelays(t)
	vm1, vm2 := c.Guests[0], c.Guests[1]
	c.inEach(t, "echo the key of this test group >/run/key; echo the key of another group >/run/other")
	refuses(t, vm1, "xsctl relay", "a group needs a key")
	startDaemon(t, vm2, serveRelay+" --key-file /run/key")
	stranger := startDaemon(t, vm1, "xsctl relay --key-file /run/other")
	stranger.says(t, "the two ends have different keys")
	Check(t, stranger.end(t, "TERM"))
	shell(t, vm1, `printf '\357\273\277the key of this test group\r\n' >/run/from-windows`)
	startDaemon(t, vm1, "xsctl relay --key-file /run/from-windows")
	c.relayIperf(t, "-c 10.77.0.2")
}
