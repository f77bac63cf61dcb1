package neighbour

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/shm/region"
	"github.com/xensock/xensock/internal/shm/region/layout"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/shmtest"
	"github.com/xensock/xensock/internal/vmnet"
)

// A pair is the test, at 10.9.0.1, and an actor at 10.9.0.2 in another network namespace.
// They share a region.
type pair struct {
	actor
	process *os.Process
	path    string
	view    *pool.View
}

func newPair(t *testing.T) pair {
	p := pair{path: RegionFile(t, 4<<20)}
	p.view = newView(t, p.path)
	p.actor, p.process = startActor(t, p.path, syscall.CLONE_NEWNET)
	shell(t, "ip link add near type veth peer name far netns "+strconv.Itoa(p.process.Pid))
	shell(t, "ip addr add 10.9.0.1/24 dev near; ip addr add fd09::1/64 dev near nodad; ip link set near up")
	p.do("sh ip addr add 10.9.0.2/24 dev far; ip addr add fd09::2/64 dev far nodad; ip link set far up; ip link set lo up")
	return p
}

func (p pair) find(remote string) []Found { return find(p.t, p.view, "10.9.0.1", remote) }

func (p pair) await(count int, remote string) {
	p.t.Helper()
	Eventually(p.t, remote+" has "+strconv.Itoa(count)+" cards", func() bool { return len(p.find(remote)) == count })
}

func TestCallAnotherGuest(t *testing.T) {
	isolated(t, func() {
		p := newPair(t)
		p.do("announce [::]:80")
		p.do("announce 0.0.0.0:81")
		p.do("announce 10.9.0.2:82")
		p.do("announce 127.0.0.1:83")
		defer noLeaks(t)()
		for _, remote := range []string{"10.9.0.2:80", "10.9.0.2:81", "[::ffff:10.9.0.2]:82"} {
			found := p.find(remote)
			wantOwners(t, found, 7)
			call := wantCall(t, found[0], "10.9.0.1 to 10.9.0.2")
			if !found[0].Urgent || call.Own.String() != "10.9.0.1" || call.Peer.String() != "10.9.0.2" {
				t.Errorf("%+v gave %+v", found[0], call)
			}
		}
		wantCall(t, find(t, p.view, "fd09::1", "[fd09::2]:80")[0], "fd09::1 to fd09::2")
		for _, remote := range []string{"[fd09::2]:81", "10.9.0.2:83", "10.9.0.3:80", "10.9.0.2:84", "127.0.0.1:80"} {
			wantOwners(t, p.find(remote))
		}
		shell(t, "ip addr add 10.9.0.5/24 dev near")
		wantCall(t, find(t, p.view, "10.9.0.5", "10.9.0.2:80")[0], "10.9.0.5 to 10.9.0.2")

		ref := p.view.Acquire()
		defer ref.Close()
		search := func(d shm.DomainID, thorough bool) []Found {
			return Must(Find(t.Context(), p.view, at("10.9.0.1:1"), at("10.9.0.2:80"), Search{Domains: []shm.DomainID{d}, Thorough: thorough}))
		}
		wantOwners(t, search(ref.Self().Domain, false), 7)
		wantOwners(t, search(ref.Self().Domain+1, false))
		wantOwners(t, search(ref.Self().Domain+1, true), 7)
	})
}

func TestLinkLocalCall(t *testing.T) {
	isolated(t, func() {
		p := newPair(t)
		shell(t, "ip addr add fe80::1/64 dev near nodad")
		p.do("sh ip addr add fe80::2/64 dev far nodad")
		p.do("announce [fe80::2%%far]:80")
		wantCall(t, find(t, p.view, "fe80::1%near", "[fe80::2%near]:80")[0], "fe80::1 to fe80::2")
	})
}

func TestFindIsSilentAndCheap(t *testing.T) {
	isolated(t, func() {
		p := newPair(t)
		p.do("announce [::]:80")
		wantOwners(t, p.find("10.9.0.2:80"), 7)
		for _, remote := range []netip.AddrPort{at("10.9.0.2:81"), at("127.0.0.1:81")} {
			const rounds = 1000
			began := time.Now()
			for range rounds {
				Must(Find(t.Context(), p.view, at("10.9.0.1:1"), remote, Search{}))
			}
			t.Logf("finding nothing at %v takes %v", remote, time.Since(began)/rounds)
		}
		// Any packet would have needed ARP first.
		shell(t, `test -z "$(ip -4 neighbour)"`)
	})
}

func TestOwnAddressIsNeverAnotherGuests(t *testing.T) {
	isolated(t, func() {
		p := newPair(t)
		p.do("announce 0.0.0.0:80")
		wantOwners(t, p.find("10.9.0.2:80"), 7)
		shell(t, "ip addr add 10.9.0.2/24 dev near")
		wantOwners(t, p.find("10.9.0.2:80"))
		announce(t, p.view, 1, "0.0.0.0:80")
		found := p.find("10.9.0.2:80")
		wantOwners(t, found, 1)
		wantCall(t, found[0], "user 0")
	})
}

func TestCardFollowsAddresses(t *testing.T) {
	isolated(t, func() {
		p := newPair(t)
		p.do("announce 0.0.0.0:80")
		began := time.Now()
		p.do("sh ip addr add 10.9.0.3/24 dev far")
		p.await(1, "10.9.0.3:80")
		wantCall(t, p.find("10.9.0.3:80")[0], "10.9.0.1 to 10.9.0.3")
		p.do("sh ip addr del 10.9.0.3/24 dev far")
		p.await(0, "10.9.0.3:80")
		if time.Since(began) >= repairInterval {
			t.Error("the card waited for its repair")
		}
		p.do("sh for i in $(seq 10 80); do echo addr add 10.9.0.$i/24 dev far; done | ip -batch -")
		Eventually(t, "there is trouble", func() bool { return p.ask("trouble") != "ok" })
		wantOwners(t, p.find("10.9.0.2:80"), 7)
	})
}

func TestCardGoesWithItsProcess(t *testing.T) {
	isolated(t, func() {
		p := newPair(t)
		p.do("announce 10.9.0.2:80")
		p.do("announce 10.9.0.2:81")
		found := p.find("10.9.0.2:81")[0]
		p.do("close")
		wantOwners(t, p.find("10.9.0.2:81"))
		shmtest.WantError(t, Second(found.Call(t.Context())), syscall.ECONNREFUSED, "firewall")
		wantOwners(t, p.find("10.9.0.2:80"), 7)
		Check(t, p.process.Kill())
		p.await(0, "10.9.0.2:80")
	})
}

func TestCardFollowsADrain(t *testing.T) {
	isolated(t, func() {
		p := newPair(t)
		p.do("announce 0.0.0.0:80")
		Check(t, region.This().Drain(p.path, [16]byte{}))
		Eventually(t, "all have left the region", func() bool {
			return Must(region.This().Inspect(p.path)).Guests[0].Processes == 0
		})
		Eventually(t, "there is trouble", func() bool { return p.ask("trouble") != "ok" })
		// A listener that starts during the drain appears after it too.
		p.ask("announce 0.0.0.0:81")
		Check(t, region.This().Resume(p.path, [16]byte{}))
		for _, remote := range []string{"10.9.0.2:80", "10.9.0.2:81"} {
			p.await(1, remote)
			wantCall(t, p.find(remote)[0], "10.9.0.1 to 10.9.0.2")
		}
		Eventually(t, "the trouble is over", func() bool { return p.ask("trouble") == "ok" })
	})
}

func TestDamagedCardsAreIgnoredAndRepaired(t *testing.T) {
	isolated(t, func() {
		p := newPair(t)
		damage := []struct {
			offset int
			data   string
		}{{0, "port"}, {8, "\xff\xff\xff\xff"}, {16, "another owner"}}
		for i, d := range damage {
			remote := "10.9.0.2:" + strconv.Itoa(80+i)
			p.do("announce %s", remote)
			page := bytes.Index(shmtest.Contents(t, p.path), []byte{'c', 'a', 'r', 'd', 1, 0, byte(80 + i), 0})
			shmtest.WriteAt(t, p.path, int64(page+d.offset), []byte(d.data))
			wantOwners(t, p.find(remote))
		}
		shmtest.WriteAt(t, p.path, 0x400, bytes.Repeat([]byte{0xff}, 0xc00))
		for i := range damage {
			p.await(1, "10.9.0.2:"+strconv.Itoa(80+i))
		}
	})
}

func TestAlteredCopyOfACardLeadsToNoCall(t *testing.T) {
	isolated(t, func() {
		p := newPair(t)
		p.do("announce 10.9.0.2:80")
		forger := Must(region.This().Open(p.path))
		defer forger.Close()
		copied := Must(parseCard(Must(forger.Cards(80))[0].Bytes))
		copied.Owner = ID{9}
		Must(forger.PostCard(80, copied.encode()))
		found := p.find("10.9.0.2:80")
		wantOwners(t, found, 7, 9)
		shmtest.WantError(t, Second(found[1].Call(t.Context())), ErrWrongKey)
	})
}

func TestFullTable(t *testing.T) {
	isolated(t, func() {
		path := RegionFile(t, 4<<20)
		other := Must(region.This().Open(path))
		defer other.Close()
		for range layout.MaxMailboxes - layout.FirstCardEntry {
			Must(other.PostCard(80, []byte("no card")))
		}
		view := newView(t, path)
		a := Announce(view, Listing{Addr: at("0.0.0.0:80")}, 0, describe)
		defer a.Close()
		shmtest.WantError(t, a.Trouble(), shm.ErrNoSpace, "320 listeners", "xsctl region reclaim")
		wantOwners(t, find(t, view, "127.0.0.1", "127.0.0.1:80"), 0)
		// The vm network still has room, and takes no card for a mailbox.
		Check(t, Must(vmnet.Listen(other, 80)).Close())
		Check(t, other.Close())
		Eventually(t, "it has an entry", func() bool { return a.Trouble() == nil })
	})
}

func TestCallPort(t *testing.T) {
	isolated(t, func() {
		listing := Listing{Addr: at("0.0.0.0:80")}
		defer Announce(newView(t, ""), listing, 7000, describe).Close()
		shmtest.WantError(t, Second(net.Dial("tcp", "127.0.0.1:7000")), syscall.ECONNREFUSED)

		view := newView(t, RegionFile(t, 1<<20))
		defer Announce(view, listing, 7000, describe).Close()
		Must(net.Dial("tcp", "127.0.0.1:7000")).Close()
		second := Announce(view, listing, 7000, describe)
		defer second.Close()
		shmtest.WantError(t, second.Trouble(), syscall.EADDRINUSE, "another LinkPort")
	})
}

func TestCloseLeavesNothing(t *testing.T) {
	isolated(t, func() {
		view := newView(t, RegionFile(t, 1<<20))
		ref := view.Acquire()
		defer ref.Close()
		before := ref.List[0].Space()
		defer noLeaks(t)()
		for range 400 {
			announce(t, view, 1, "[::]:80").Close()
		}
		after := ref.List[0].Space()
		if after != before {
			t.Errorf("the region had %+v, and has %+v", before, after)
		}
	})
}
