package link

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/shm/pool"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/modex"
)

func TestBothEndsDialAtOnce(t *testing.T) {
	for range 50 {
		t.Run("", func(t *testing.T) {
			a, b := pair(t, local)
			Check(t, talk(bounded(t), a, b, 1, 2, 3))
			for _, l := range []*Link{a, b} {
				if first, second := l.node.Arrival(), l.node.Arrival(); first != l || second != nil {
					t.Errorf("arrivals: %p, %p; want only %p", first, second, l)
				}
			}
		})
	}
}

func TestEitherEndMayCallAPeerThatNeverHeardOfIt(t *testing.T) {
	for _, ranks := range [][2]uint32{{0, 1}, {1, 0}} {
		caller, called := newEnd(t, ranks[0], local), newEnd(t, ranks[1], local)
		Check(t, sendAll(bounded(t), caller.to(called), []int{9}))
		l := called.Arrival()
		if l == nil || l.Peer().Name() != caller.cfg.Self.Name() || l.Peer().Secret != (modex.Secret{}) {
			t.Fatalf("arrival: %+v", l)
		}
		Check(t, recvAll(bounded(t), l, []int{9}))
	}
}

func TestDialWhileThePeersCallIsHalfDone(t *testing.T) {
	caller, called := newEnd(t, 0, local), newEnd(t, 1, local)
	conn := Must(net.Dial("tcp", called.cfg.Self.Addrs[0].String()))
	defer conn.Close()
	g := &greeting{conn: conn}
	// By now the called end has made a link, and waits for the caller's choice.
	Check(t, g.call(caller.cfg.Self, called.cfg.Self), Second(g.read(1)))
	Check(t, sendAll(bounded(t), called.to(caller), []int{9}), recvAll(bounded(t), caller.to(called), []int{9}))
}

// impostors returns addresses at which a peer is not, and what each gives.
func impostors(t *testing.T) (addrs []netip.AddrPort, errs []string) {
	closed, silent, web := listen(), listen(), listen()
	closed.Close()
	t.Cleanup(func() { silent.Close(); web.Close() })
	go func() {
		for conn, err := web.Accept(); err == nil; conn, err = web.Accept() {
			_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	for _, l := range []*net.TCPListener{closed, silent, web} {
		addrs = append(addrs, l.Addr().(*net.TCPAddr).AddrPort())
	}
	// The same rank of the same job number, on another machine.
	other := newEnd(t, 1, local)
	t.Cleanup(func() {
		if len(other.Links()) != 0 {
			t.Error("the wrong process made a link")
		}
	})
	return append(addrs, other.cfg.Self.Addrs...), []string{"connection refused", "connected, but no answer within peer_timeout", "other than xensock", "another process"}
}

func TestWrongMachinesAreToldApart(t *testing.T) {
	a, b := newEnd(t, 0, local), newEnd(t, 1, local)
	record := b.cfg.Self
	wrong, _ := impostors(t)
	record.Addrs = append(wrong, record.Addrs...)
	Check(t, sendAll(bounded(t), a.Link(record), []int{5}), recvAll(bounded(t), b.to(a), []int{5}))
}

func TestUnreachablePeerNamesEachAddress(t *testing.T) {
	t.Parallel()
	a := newEnd(t, 0, func(cfg *Config) { cfg.PeerTimeout = 2 * time.Second })
	record := modex.Record{Process: modex.Process{Job: 1, Rank: 1}, Guest: a.cfg.Self.Guest, Host: "vm9"}
	var reasons []string
	record.Addrs, reasons = impostors(t)
	err := sendAll(bounded(t), a.Link(record), []int{5})
	if !errors.Is(err, ErrUnreachable) {
		t.Fatal(err)
	}
	for i, addr := range record.Addrs {
		_, rest, _ := strings.Cut(err.Error(), addr.String())
		if about, _, _ := strings.Cut(rest, ";"); !strings.Contains(about, reasons[i]) {
			t.Errorf("no %q for %v in: %v", reasons[i], addr, err)
		}
	}
}

func TestStrangersGetNothing(t *testing.T) {
	a, b := newEnd(t, 0, local), newEnd(t, 1, local)
	call := func() net.Conn {
		conn := Must(net.Dial("tcp", b.cfg.Self.Addrs[0].String()))
		t.Cleanup(func() { conn.Close() })
		Check(t, conn.SetDeadline(time.Now().Add(5*time.Second)))
		return conn
	}
	call() // and say nothing
	for name, speak := range map[string]func(*greeting) error{
		"nonsense": func(g *greeting) error { _, err := g.conn.Write(noise[:len(magic)+2]); return err },
		"bad JSON": func(g *greeting) error { _, err := io.WriteString(g.conn, magic+"\x00\x01{"); return err },
		"wrong secret": func(g *greeting) error {
			return errors.Join(g.sendHello(a.cfg.Self), g.recv(new(hello)), g.sendProof(modex.Secret{}, "dialer"))
		},
		"the acceptor's own proof": func(g *greeting) error {
			Check(t, g.sendHello(a.cfg.Self), g.recv(new(hello)))
			return Second(g.conn.Write(Must(g.read(32))))
		},
	} {
		g := &greeting{conn: call()}
		if err := errors.Join(speak(g), Second(io.ReadAll(g.conn))); err != nil || len(b.Links()) != 0 {
			t.Errorf("%s: want a hang-up and no link, got %v and %d", name, err, len(b.Links()))
		}
	}
	Check(t, talk(bounded(t), a.to(b), b.to(a), 1))
}

func TestVersions(t *testing.T) {
	if err := (opening{Oldest: 1, Newest: 7}).checkVersion(); err != nil {
		t.Errorf("a later release that still speaks ours: %v", err)
	}
	if err := (opening{Oldest: 2, Newest: 7}).checkVersion(); err == nil || !strings.Contains(err.Error(), "2 to 7") {
		t.Errorf("one that does not: %v", err)
	}
	a, _ := pair(t, local)
	theirs := a.propose(new(pool.Ref))
	theirs.RingVersions = []int{2}
	if r, trouble, err := a.negotiate(new(pool.Ref), a.propose(new(pool.Ref)), theirs, firstRingSize); r != nil || err != nil || !strings.Contains(trouble.why, "[1] here, [2] there") {
		t.Errorf("other rings: %v, %+v, %v", r, trouble, err)
	}
}

func TestCandidates(t *testing.T) {
	addrs := func(hosts ...string) (list []netip.AddrPort) {
		for _, host := range hosts {
			list = append(list, netip.AddrPortFrom(netip.MustParseAddr(host), 1))
		}
		return list
	}
	self := modex.Record{Guest: modex.ID{1}, Addrs: addrs("127.0.0.1", "172.17.0.1", "198.51.100.1")}
	peer := modex.Record{Guest: modex.ID{2}, Addrs: addrs("2001:db8::2", "172.17.0.1", "203.0.113.2", "127.0.0.1", "198.51.100.2")}
	if got, want := candidates(self, peer), addrs("198.51.100.2", "203.0.113.2", "2001:db8::2"); !slices.Equal(got, want) {
		t.Errorf("another guest: %v, want %v", got, want)
	}
	peer.Guest = self.Guest
	if got := candidates(self, peer); len(got) != 5 || !got[0].Addr().IsLoopback() {
		t.Errorf("the same guest: %v", got)
	}
}
