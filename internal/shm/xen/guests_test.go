//go:build guests && long

package xen

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
	"github.com/xensock/xensock/vmtest"
)

// xenHost is the guests that all tests share.
type xenHost struct{ dom0, vm1, vm2, vm3 *vmtest.Guest }

// TestXenGuests boots real Xen. In its guests, it plays the part that it is told.
func TestXenGuests(t *testing.T) {
	switch os.Getenv(xenPartVariable) {
	case "actor":
		serveXenActor()
		return
	case "contract":
		Contract(t, openXenPair)
		return
	}
	cluster := bootXen(t)
	h := xenHost{cluster.Dom0(0), cluster.Guests[0], cluster.Guests[1], cluster.Guests[2]}
	t.Run("contract", h.testContract)
	t.Run("only the reader maps, and only to read", h.testAccess)
	t.Run("signals do not fail a mapping", h.testSignals)
	t.Run("wake and wait", h.testWakeAndWait)
	t.Run("pages run out", h.testPagesRunOut)
	t.Run("event channels run out", h.testPortsRunOut)
	t.Run("leaving is not dying", h.testLeaving)
	t.Run("a killed process is gone", h.testKill)
	t.Run("the doctor explains the interlock", h.testDoctorOnInterlock)
	t.Run("the interlock follows the pages", h.testInterlock)
	t.Run("everything comes back", h.testCycles)
	t.Run("areas", h.testAreas)
	t.Run("host ID", h.testHostID)
	t.Run("devices that cannot be opened", h.testDevices)
	t.Run("guests meet through xenstore", h.testVMNet)
	t.Run("a paused guest is not gone, a destroyed one is", h.testPauseAndDestroy) // vm3 does not survive it
	for _, g := range []*vmtest.Guest{h.vm1, h.vm2} {
		if log := shell(t, g, "dmesg"); regexp.MustCompile(`WARNING|BUG|g\.e\. `).MatchString(log) {
			t.Errorf("the kernel of %s complains:\n%s", g.Name, log)
		}
	}
}

// openXenPair returns two ends in one domain. Each has an offer open, so that
// its index is paid for before the contract measures Space.
func openXenPair(t *testing.T) (a, b shm.Backend) {
	a, b = Opened(t)(Open()), Opened(t)(Open())
	Offer(t, a, b, shm.PageSize)
	Offer(t, b, a, shm.PageSize)
	return a, b
}

func (h xenHost) testContract(t *testing.T) {
	out := shell(t, h.vm1, xenPartVariable+"=contract "+xenBinary+" -test.v -test.run='^TestXenGuests$'")
	if !strings.Contains(out, "--- PASS: TestXenGuests/") || strings.Contains(out, "SKIP") {
		t.Error(out)
	}
}

func (h xenHost) testAccess(t *testing.T) {
	const pages = 257
	owner, reader, third := openActor(t, h.vm1), openActor(t, h.vm2), openActor(t, h.vm3)
	ticket := owner.do("Offer", XenCue{Peer: reader.domain, Pages: pages, Fill: 7}).Ticket
	cue := func(peer shm.DomainID, prot int) XenCue {
		return XenCue{Peer: peer, Pages: pages, Ticket: ticket, Count: prot}
	}

	third.fails("Map", cue(owner.domain, 0), "[elsewhere]", "domain 1 here has no such offer for domain 3")
	third.fails("MapRaw", cue(owner.domain, unix.PROT_READ), "invalid argument")
	reader.fails("MapRaw", cue(owner.domain, unix.PROT_READ|unix.PROT_WRITE), "invalid argument")
	reader.do("MapRaw", cue(owner.domain, unix.PROT_READ))

	// As from another host: the same numbers name a stranger's offer, or nothing.
	third.do("Offer", XenCue{Peer: reader.domain, Pages: pages})
	reader.fails("Map", cue(third.domain, 0), "[elsewhere]")
	reader.fails("Map", cue(reader.domain, 0), "[elsewhere]")
	reader.fails("Map", cue(99, 0), "[elsewhere]", "no domain 99")
	reader.fails("Map", cue(0x7ff0, 0), "claims domain ID")
	reader.fails("Offer", XenCue{Peer: shm.NoDomain, Pages: 1}, "claims domain ID")

	reader.do("Map", cue(owner.domain, 0))
	reader.do("Expect", XenCue{Fill: 7})
}

func (h xenHost) testSignals(t *testing.T) {
	owner, reader := openActor(t, h.vm1), openActor(t, h.vm2)
	ticket := owner.do("Offer", XenCue{Peer: reader.domain, Pages: 2, Fill: 7}).Ticket
	reader.do("MapUnderSignals", XenCue{Peer: owner.domain, Pages: 2, Ticket: ticket, Count: 20000, Time: 500 * time.Millisecond})
	reader.do("Expect", XenCue{Fill: 7})
}

func (h xenHost) testWakeAndWait(t *testing.T) {
	a := openActor(t, h.vm1)
	for _, g := range []*vmtest.Guest{h.vm2, h.vm1} {
		b := openActor(t, g)
		join(a, b)
		a.fails("Join", XenCue{}, "joined before")
		// With one P every sleep parks, and with two it keeps its thread at first.
		for _, procs := range []int{1, 2} {
			a.do("Procs", XenCue{Count: procs})
			b.do("Procs", XenCue{Count: procs})
			rally(a, b, 150)
		}
		a.do("Sleep", XenCue{})
		b.wantGone(0, "")
	}
	for _, procs := range []int{1, 2} {
		a.do("Procs", XenCue{Count: procs})
		a.do("Crowd", XenCue{Count: 50})
	}
}

func (h xenHost) testPagesRunOut(t *testing.T) {
	a, hog := openActor(t, h.vm1), openActor(t, h.vm1)
	offerOf := func(pages int) XenCue { return XenCue{Peer: 2, Pages: pages} }
	a.wantFree(1024, 1024)
	hog.do("Offer", offerOf(1000))
	a.wantFree(23, 1024)
	a.fails("Offer", offerOf(24), "[no space]", "24 wanted", "1001 of its 1024", sysxen.LimitFile)
	a.fails("Offer", offerOf(23), "[no space]") // no room for the index
	a.wantFree(23, 1024)
	hog.kill()
	a.wantFree(1024, 1024)
	a.do("Offer", offerOf(1023))
	a.do("CloseOffer", XenCue{})

	defer shell(t, h.vm1, "echo 1024 >"+sysxen.LimitFile)
	shell(t, h.vm1, "echo 100000 >"+sysxen.LimitFile)
	a.wantFree(maxGrants, maxGrants)
	a.do("Offer", offerOf(2000))
	a.fails("Offer", offerOf(maxGrants-2000), "[no space]", "2001 of the 8192", "disks and networks")
	a.do("CloseOffer", XenCue{})

	shell(t, h.vm1, "echo 1024 >"+sysxen.LimitFile)
	a.do("GrantRaw", XenCue{Peer: 2, Pages: 1000, Count: 1})
	a.fails("Offer", offerOf(100), "[no space]", "other programs hold the rest", sysxen.LimitFile)
	a.do("Offer", offerOf(10))
}

func (h xenHost) testPortsRunOut(t *testing.T) {
	a, b := openActor(t, h.vm1), openActor(t, h.vm2)
	a.do("UsePorts", XenCue{Peer: b.domain, Count: 3})
	join(a, b)
	// Sleeping takes no more ports, so one is left.
	rally(a, b, 20)
	a.do("Offer", XenCue{Peer: b.domain, Pages: 1})
	a.fails("Offer", XenCue{Peer: b.domain, Pages: 1}, "[no space]", "max_event_channels")
	a.do("Sleep", XenCue{})
	a.do("Offer", XenCue{Peer: b.domain, Pages: 1})
}

func (h xenHost) testLeaving(t *testing.T) {
	a, b := openActor(t, h.vm1), openActor(t, h.vm2)
	join(a, b)
	a.do("Leave", XenCue{})
	a.wantFree(1024-linkPages, 1024) // while b maps them
	b.do("Leave", XenCue{})
	a.wantFree(1024, 1024)
	b.wantFree(1024, 1024)

	mapEachOther(a, b)
	a.do("CloseOffer", XenCue{})
	b.fails("Join", XenCue{}, "closed its pages, or died, before they were joined")

	mapEachOther(a, b)
	a.do("Join", XenCue{})
	a.do("Leave", XenCue{})
	b.do("Join", XenCue{})
	b.wantGone(100*time.Millisecond, "")

	join(a, b)
	a.do("Close", XenCue{})
	a.kill()
	b.wantGone(500*time.Millisecond, "")
}

func (h xenHost) testKill(t *testing.T) {
	a := openActor(t, h.vm1)
	for _, g := range []*vmtest.Guest{h.vm2, h.vm1} {
		b := openActor(t, g)
		join(a, b)
		b.kill()
		a.wantGone(10*time.Second, fmt.Sprintf("the peer's process in domain %d has died", b.domain))
		a.wantGone(100*time.Millisecond, "")
		a.do("Expect", XenCue{})
		a.do("Leave", XenCue{})
	}
	a.wantFree(1024, 1024)

	b := openActor(t, h.vm2)
	mapEachOther(a, b)
	b.do("Join", XenCue{})
	b.kill()
	a.do("Join", XenCue{})
	a.wantGone(10*time.Second, "has died")
}

func (h xenHost) testInterlock(t *testing.T) {
	node := sysxen.Home(sysxen.Domain(h.vm1.Domain)) + "/" + sysxen.SuspendPortKey
	want := func(when string, set bool) {
		t.Helper()
		got := shell(t, h.dom0, "xenstore-read "+node)
		if (got != "") != set {
			t.Errorf("%s, the suspend port is %q", when, got)
		}
	}
	a, other, peer := openActor(t, h.vm1), openActor(t, h.vm1), openActor(t, h.vm2)
	join(a, peer)
	other.do("Offer", XenCue{Peer: peer.domain, Pages: 1})
	a.do("Leave", XenCue{})
	want("while another process has an offer", true)
	other.do("CloseOffer", XenCue{})
	want("while the back ends are idle", false)
	a.fails("Offer", XenCue{Peer: peer.domain, Pages: 2000}, "[no space]")
	want("after an offer that failed", false)

	ticket := peer.do("Offer", XenCue{Peer: a.domain, Pages: 1}).Ticket
	a.do("Map", XenCue{Peer: peer.domain, Pages: 1, Ticket: ticket})
	want("with only a mapping", true)
	shell(t, h.dom0, "xenstore-write "+node+" ''")
	a.do("Health", XenCue{})
	want("after it was cleared by mistake", true)
	a.do("Close", XenCue{})
	want("after Close", false)

	other.do("Offer", XenCue{Peer: peer.domain, Pages: 1})
	other.kill()
	shell(t, h.vm1, "xsctl drain; xsctl resume")
	want("after a kill and a drain", false)
}

func (h xenHost) testDoctorOnInterlock(t *testing.T) {
	node := sysxen.Home(sysxen.Domain(h.vm1.Domain)) + "/" + sysxen.SuspendPortKey
	finds := func(result, phrase, leaves string) {
		t.Helper()
		type check struct{ Check, Result, Detail string } // package doctor imports this one
		var report struct{ Checks []check }
		out := shell(t, h.vm1, "xsctl doctor --ompi-info= --state-dir /run/none --json 2>/dev/null || true")
		Check(t, json.Unmarshal([]byte(out), &report))
		wanted := func(c check) bool {
			return c.Check == "save interlock" && c.Result == result && strings.Contains(c.Detail, phrase)
		}
		if !slices.ContainsFunc(report.Checks, wanted) {
			t.Errorf("want the save interlock to be %s with %q:\n%s", result, phrase, out)
		}
		if got := shell(t, h.dom0, "xenstore-read "+node); got != leaves {
			t.Errorf("after %q, the suspend port is %q, want %q", phrase, got, leaves)
		}
	}
	shell(t, h.vm1, "xsctl drain; xsctl resume") // An earlier test's process may have left the interlock behind.
	offer := XenCue{Peer: shm.DomainID(h.vm2.Domain), Pages: 1}
	killed, unguarded := openActor(t, h.vm1), openActor(t, h.vm1)
	finds("ok", "not set", "")
	killed.do("Offer", offer)
	finds("ok", "held by running processes", "0")
	killed.kill()
	finds("warning", "it is clear now", "")

	// This is how a toolstack looks that gives its guests no suspend port.
	shell(t, h.dom0, "xenstore-chmod "+node+" n0")
	defer shell(t, h.dom0, fmt.Sprint("xenstore-chmod ", node, " n", h.vm1.Domain))
	unguarded.do("Offer", offer)
	finds("warning", "a save would crash them", "")
	unguarded.do("Close", XenCue{})
}

// holdings is what Xen and xenstored say that a guest has.
type holdings struct {
	ports, mappedGrants, tableFrames int
	watches                          string
}

// watches describes how many watches an actor's guest has. oxenstored has no count to ask for.
func (h xenHost) watches(t *testing.T, a *actor) string {
	if shell(t, h.dom0, "cat /proc/$(cat /run/xenstored.pid)/comm") == "oxenstored" {
		return a.do("SpareWatches", XenCue{}).Text
	}
	return regexp.MustCompile(`watches *: *\d+`).FindString(shell(t, h.dom0, fmt.Sprint("xenstore-control quota ", a.domain)))
}

func (h xenHost) holdings(t *testing.T, actors ...*actor) (all [2]holdings) {
	tables := strings.Split(shell(t, h.dom0, "xl dmesg -c >/dev/null; xl debug-keys g; xl dmesg"), "grant-table for remote d")
	for i, g := range []*vmtest.Guest{h.vm1, h.vm2} {
		all[i].ports = strings.Count(shell(t, h.dom0, fmt.Sprint("lsevtchn ", g.Domain)), "\n")
		all[i].watches = h.watches(t, actors[i])
		for _, table := range tables {
			var domain, version, frames int
			if n, _ := fmt.Sscanf(table, "%d (v%d)\n(XEN) %d frames", &domain, &version, &frames); n == 3 && domain == int(g.Domain) {
				all[i].tableFrames = frames
				all[i].mappedGrants = len(regexp.MustCompile(`\[0x[0-9a-f]+\] +[12] `).FindAllString(table, -1))
			}
		}
		if all[i].tableFrames == 0 || all[i].watches == "" {
			t.Fatalf("cannot make out what Xen says of %s: %+v\n%.300q", g.Name, all[i], tables)
		}
	}
	return all
}

func (h xenHost) testCycles(t *testing.T) {
	a, b := openActor(t, h.vm1), openActor(t, h.vm2)
	for _, end := range []*actor{a, b} {
		end.do("GrantRaw", XenCue{Pages: 1024}) // grows the table to hold the whole budget
	}
	before := h.holdings(t, a, b)
	join(a, b)
	for i, during := range h.holdings(t, a, b) {
		if was := before[i]; during.ports != was.ports+2 || during.mappedGrants != was.mappedGrants+linkPages || during.watches == was.watches {
			t.Errorf("one link takes a guest from %+v to %+v", was, during)
		}
	}
	a.do("Leave", XenCue{})
	b.do("Leave", XenCue{})

	address := a.do("Listen", XenCue{Address: h.vm1.IPv4.String()}).Text
	other := a.begin("Cycle", XenCue{Peer: b.domain, Pages: linkPages, Count: 100})
	b.do("Cycle", XenCue{Peer: a.domain, Pages: linkPages, Count: 100, Address: address})
	_, err := other()
	Check(t, err)

	// A table never shrinks, so its size shows any grants that were slow to come back.
	eventually(t, "after 100 links", before, func() [2]holdings { return h.holdings(t, a, b) })
	for _, end := range []*actor{a, b} {
		end.wantFree(1024, 1024)
		end.do("GrantRaw", XenCue{Pages: 1024})
	}
}

func (h xenHost) testHostID(t *testing.T) {
	a := startActor(t, h.vm1)
	want := func(what, got, want string) {
		t.Helper()
		if got != want {
			t.Errorf("%s: %q, want %q", what, got, want)
		}
	}
	want("at first", a.do("HostID", XenCue{}).Text, "")
	want("xsctl at first", shell(t, h.vm1, "! xsctl xen host-id"), "xsctl: this guest has no host ID (in dom0, run: xsctl xen host-id 1)")

	said := shell(t, h.dom0, "xsctl xen host-id")
	id := a.do("HostID", XenCue{}).Text
	if len(id) != 32 || strings.Count(said, id) != 4 {
		t.Errorf("the guest has %q after dom0 said:\n%s", id, said)
	}
	want("a second time", shell(t, h.dom0, "xsctl xen host-id vm1"), "Domain 1 (vm1) has host ID "+id+".")
	shell(t, h.dom0, "xsctl xen host-id --set rack4 2")
	want("as set", shell(t, h.vm2, "xsctl xen host-id"), "rack4")
	want("set in a guest", shell(t, h.vm1, "! xsctl xen host-id --set mine"), "xsctl: only dom0 can set a host ID, and this is domain 1")
	a.fails("ForgeHostID", XenCue{Peer: a.domain}, "[permission]")
	want("at last", a.do("HostID", XenCue{}).Text, id)
}

func (h xenHost) testDevices(t *testing.T) {
	a := startActor(t, h.vm2)
	shell(t, h.vm2, "modprobe -r xen-gntalloc")
	said := a.fails("Open", XenCue{}, "/dev/xen/gntalloc", "modprobe")
	if strings.Contains(said, "[absent]") {
		t.Errorf("%q passes for a machine without Xen", said)
	}
	shell(t, h.vm2, regexp.MustCompile(`modprobe [^)]*`).FindString(said))
	a.do("Open", XenCue{})

	a.do("DropRoot", XenCue{})
	a.fails("Open", XenCue{}, "[permission]", "/dev/xen/gntalloc", "60-xensock.rules", `GROUP="xensock"`)
	shell(t, h.vm2, "cd /dev/xen; chown 65534 gntalloc gntdev evtchn xenbus")
	a.do("Open", XenCue{})
	b := openActor(t, h.vm1)
	join(a, b)
	rally(a, b, 10)
}

// testVMNet runs package vmnet's tests, which have no Xen of their own.
func (h xenHost) testVMNet(t *testing.T) {
	const vmnet = "VMNET_TEST_MEDIUM=xen /run/vmnet.test -test.v -test.short "
	for _, alone := range []string{"CallCarries|PortsAndRefusals|TestChannel|NothingPiles|FalseRequests", "RequestsAreBounded"} {
		out := shell(t, h.vm1, vmnet+"-test.run='"+alone+"'")
		if strings.Count(out, "--- PASS") != strings.Count(alone, "|")+1 {
			t.Error(out)
		}
	}
	echo := shell(t, h.vm1, `mkfifo /run/echo.in /run/echo.out
		VMNET_TEST_CHILD='echo 5000' `+vmnet+`<>/run/echo.in >/run/echo.out 2>&1 &
		echo $! >/run/echo.pid; head -n 1 /run/echo.out`)
	shell(t, h.vm2, "xenstore-list /local/domain/1/data/xensock-vm/ports/5000/knocks") // or no dialler could keep to the bound
	out := shell(t, h.vm2, "VMNET_TEST_ECHO='"+echo+"' "+vmnet+`-test.run=AnotherGuest | while read -r line; do
			echo "$line"
			if [ "$line" = "kill the echo" ]; then xsvm-rsh vm1 'kill -9 $(cat /run/echo.pid)' </dev/null; fi
		done`)
	if !strings.Contains(out, "--- PASS") {
		t.Error(out)
	}
}

func (h xenHost) testPauseAndDestroy(t *testing.T) {
	watching, polling, peer := openActor(t, h.vm1), openActor(t, h.vm2), openActor(t, h.vm3)
	polling.do("UseWatches", XenCue{})
	join(polling, peer)
	join(watching, peer)
	peer.do("MapArea", XenCue{Pages: 1, Ticket: watching.do("OfferArea", XenCue{Peer: peer.domain, Pages: 1}).Ticket})
	watching.do("CloseArea", XenCue{}) // It lingers until the holder's guest has gone.

	Check(t, h.vm3.Pause())
	watching.wantGone(2*pollInterval, "")
	polling.wantGone(0, "")
	Check(t, h.vm3.Resume())
	rally(watching, peer, 10)

	start := time.Now()
	shell(t, h.dom0, "xl destroy vm3")
	for _, a := range []*actor{watching, polling} {
		a.wantGone(10*time.Second-time.Since(start), "domain 3, was destroyed")
	}
	t.Logf("gone within %v of the start of xl destroy", time.Since(start))
	listed := func() bool { return regexp.MustCompile(`(?m)^\S+ +3 `).MatchString(shell(t, h.dom0, "xl list")) }
	if !listed() {
		t.Error("the domain has left xl list while its pages are mapped")
	}
	for _, a := range []*actor{watching, polling} {
		a.do("Leave", XenCue{})
	}
	eventually(t, "the dead domain is listed", false, listed)
	watching.wantFree(1024, 1024)
}
