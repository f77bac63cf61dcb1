//go:build mpi && guests

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// A talker is one end of testdata/talk.
type talker struct {
	*daemon
	t *testing.T
}

// A talkReport is its answer to a command.
type talkReport struct {
	xensock.Status
	Error   string
	Reset   bool
	Slowest time.Duration
	Crowd   int
}

const pingSize = 4000

func (c cluster) installTalk(t *testing.T) {
	c.install(t, goProgram(t, "talk", "test/e2e/testdata/talk", "build"))
}

// startTalker runs a command, which ends with the test.
func startTalker(t *testing.T, g *vmtest.Guest, command string) talker {
	t.Helper()
	return talker{startDaemon(t, g, command), t}
}

// listenIn starts a listener on a port, or on any for 0, and returns its address for other guests.
func listenIn(t *testing.T, g *vmtest.Guest, flags string, port int) (talker, string) {
	t.Helper()
	k := startTalker(t, g, fmt.Sprint("talk ", flags, " listen :", port))
	return k, g.IPv4.String() + strings.TrimPrefix(k.says(t, ""), "[::]")
}

// dialFrom returns a dialer that has its connection.
func dialFrom(t *testing.T, g *vmtest.Guest, flags, address string) (talker, talkReport) {
	t.Helper()
	k := startTalker(t, g, "talk "+flags+" dial "+address)
	return k, k.succeeded(k.next())
}

func (k talker) next() (r talkReport) {
	k.t.Helper()
	Check(k.t, json.Unmarshal([]byte(k.saysWithin(k.t, 2*hang, "")), &r))
	return r
}

func (k talker) succeeded(r talkReport) talkReport {
	k.t.Helper()
	if r.Error != "" {
		k.t.Fatal(r.Error)
	}
	return r
}

func (k talker) try(command string) talkReport {
	k.t.Helper()
	Check(k.t, Second(fmt.Fprintln(k.input, command)))
	return k.next()
}

func (k talker) do(command string) talkReport {
	k.t.Helper()
	return k.succeeded(k.try(command))
}

// pingsUntil keeps the connection busy until a report passes a test.
func (k talker) pingsUntil(what string, done func(talkReport) bool) talkReport {
	k.t.Helper()
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		if r := k.do("ping 16"); done(r) {
			return r
		} else if time.Since(began) > time.Minute {
			k.t.Fatalf("never true: %s: %v", what, r.Status)
		}
	}
}

// reaches waits until a whole batch of round trips goes through a back end, or over TCP for kind 0.
func (k talker) reaches(kind grant.Kind) talkReport {
	k.t.Helper()
	last := k.do("status")
	return k.pingsUntil(fmt.Sprint("all bytes take back end ", uint8(kind)), func(r talkReport) bool {
		before := last
		last = r
		if kind == 0 {
			return !r.Shared && r.SharedBytes == before.SharedBytes
		}
		return r.Backend == kind && r.TCPBytes == before.TCPBytes
	})
}

// talk has connections between vm1 and vm2, which have a network.
func (c cluster) talk(t *testing.T, kind grant.Kind) {
	c.installTalk(t)
	vm1, vm2 := c.Guests[0], c.Guests[1]
	listener, address := listenIn(t, vm2, "", 0)
	var domain1, domain2 grant.DomainID

	t.Run("default settings", func(t *testing.T) {
		dialer, first := dialFrom(t, vm1, "", address)
		if first.Shared {
			t.Errorf("an unused connection has pages: %v", first.Status)
		}
		here := dialer.reaches(kind)
		there := talker{listener.daemon, t}.do("status")
		// The first bytes came over TCP, for which Xen cannot vouch.
		if here.DomainProved || there.DomainProved || here.PeerDomain == there.PeerDomain || there.Backend != kind {
			t.Errorf("here: %v\nthere: %v", here.Status, there.Status)
		}
		domain1, domain2 = there.PeerDomain, here.PeerDomain
		c.talksOffNetwork(t, dialer, kind)

		for _, g := range c.Guests[:2] {
			shell(t, g, "xsctl drain --timeout 3m")
			dialer.reaches(0)
			shell(t, g, "xsctl resume")
			dialer.reaches(kind)
		}
	})
	t.Run("RequireShared", func(t *testing.T) {
		_, strict := listenIn(t, vm2, "-require", 0)
		dialer, first := dialFrom(t, vm1, "-require", address)
		if first.Backend != kind {
			t.Errorf("Dial returned with %v", first.Status)
		}
		dialer.reaches(kind)
		// One round trip does not make a connection busy, and is answered only after a join.
		dialer, _ = dialFrom(t, vm1, "", strict)
		answered := dialer.do("ping 1")
		if answered.SharedBytes.Received != pingSize {
			t.Errorf("the listener took %v", answered.Status)
		}
		// The answer may overtake the last step of the join.
		Eventually(t, "the dialer names the back end", func() bool { return dialer.do("status").Backend == kind })
	})
	t.Run("Domains", func(t *testing.T) {
		picky, pickyAddress := listenIn(t, vm2, fmt.Sprint("-domain ", domain1), 0)
		dialer, _ := dialFrom(t, vm1, fmt.Sprint("-domain ", domain2), pickyAddress)
		here, there := dialer.do("ping 16"), picky.do("status")
		for domain, r := range map[grant.DomainID]talkReport{domain2: here, domain1: there} {
			if r.Backend != kind || r.PeerDomain != domain || r.DomainProved != (kind == grant.Xen) || r.TCPBytes != (xensock.Traffic{}) {
				t.Errorf("the peer of domain %d has %v", domain, r.Status)
			}
		}
		if r := startTalker(t, vm1, "talk -domain 99 dial "+address).next(); !strings.Contains(r.Error, "not among those allowed") {
			t.Errorf("a dialer that wants another domain got %q, %v", r.Error, r.Status)
		}
	})
}

// talkInOneGuest needs the tcp_diag module, which the kernel must load by itself, and for any user.
func (c cluster) talkInOneGuest(t *testing.T) {
	const nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups "
	c.installTalk(t)
	vm1 := c.Guests[0]
	shell(t, vm1, "modprobe -r tcp_diag; test ! -e /sys/module/tcp_diag -a ! -e /sys/module/inet_diag")
	address := startTalker(t, vm1, nobody+"talk listen 127.0.0.1:0").says(t, "")
	dialer := startTalker(t, vm1, nobody+"talk dial "+address)
	dialer.succeeded(dialer.next())
	dialer.reaches(grant.Local)
}

// talksOffNetwork checks by the kernels' own counters that a connection's bytes bypass the network.
func (c cluster) talksOffNetwork(t *testing.T, dialer talker, kind grant.Kind) {
	const pings = 250
	const payload = 2 * pings * pingSize
	before := networkBytes(t, c.Guests[:2]...)
	// The connection may have been idle for so long that it has to join again.
	dialer.reaches(kind)
	dialer.do(fmt.Sprint("ping ", pings))
	onNetwork := networkBytes(t, c.Guests[:2]...) - before
	t.Logf("%d bytes of payload, %d on the network", payload, onNetwork)
	if onNetwork > payload/4 {
		t.Error("a quarter or more went over the network")
	}
}

// talkThroughFirewall has vm2 drop all that it would send from a port which the kernel has picked.
func (c cluster) talkThroughFirewall(t *testing.T, kind grant.Kind) {
	c.installTalk(t)
	vm1, vm2 := c.Guests[0], c.Guests[1]
	const rule = " ipproto tcp sport 32768-60999 blackhole"
	shell(t, vm2, "ip rule add"+rule)
	defer shell(t, vm2, "ip rule delete"+rule)
	_, hidden := listenIn(t, vm2, "", 7100)
	_, reachable := listenIn(t, vm2, "-link-port 7102", 7101)

	blocked, _ := dialFrom(t, vm1, "", hidden)
	blocked.do("ping 64")
	passed, _ := dialFrom(t, vm1, "", reachable)
	passed.reaches(kind)

	r := blocked.pingsUntil("the firewall is blamed", func(r talkReport) bool { return strings.Contains(r.Why, "LinkPort") })
	// A call that waited for the link would take ten seconds.
	if r.SharedBytes != (xensock.Traffic{}) || r.Slowest > 5*time.Second {
		t.Errorf("the slowest call took %v: %v", r.Slowest, r.Status)
	}
}

// dialVM2 returns a dialer in vm1 whose connection has default settings, and has used a back end.
func (c cluster) dialVM2(t *testing.T, kind grant.Kind) talker {
	c.installTalk(t)
	_, address := listenIn(t, c.Guests[1], "", 0)
	dialer, _ := dialFrom(t, c.Guests[0], "", address)
	dialer.reaches(kind)
	return dialer
}

// keepBusy makes round trips on Xen's grants, until the next report says how they have ended.
func (k talker) keepBusy() {
	k.reaches(grant.Xen)
	Check(k.t, Second(fmt.Fprintln(k.input, "ping 1000000000")))
}
