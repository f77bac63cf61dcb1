package node_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/node"
	. "github.com/xensock/xensock/internal/testkit/linktest"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/modex"
)

func TestMain(m *testing.M) {
	ParallelByDefault(8)
	m.Run()
}

func TestBothEndsDialAtOnce(t *testing.T) {
	for range 50 {
		t.Run("", func(t *testing.T) {
			a, b := NewEnd(t, 0, Local), NewEnd(t, 1, Local)
			Check(t, Talk(Bounded(t), a.To(b), b.To(a), 1, 2, 3))
			for end, l := range map[End]*node.Peer{a: a.To(b), b: b.To(a)} {
				if first, second := end.Arrival(), end.Arrival(); first != l || second != nil {
					t.Errorf("arrivals: %p, %p; want only %p", first, second, l)
				}
			}
		})
	}
}

func TestEitherEndMayCallAPeerThatNeverHeardOfIt(t *testing.T) {
	for _, ranks := range [][2]uint32{{0, 1}, {1, 0}} {
		caller, called := NewEnd(t, ranks[0], Local), NewEnd(t, ranks[1], Local)
		Check(t, SendAll(Bounded(t), caller.To(called), []int{9}))
		l := called.Arrival()
		if l == nil || l.Record.Name() != caller.Config.Self.Name() || l.Record.Secret != (modex.Secret{}) {
			t.Fatalf("arrival: %+v", l)
		}
		Check(t, RecvAll(Bounded(t), l, []int{9}))
	}
}

func TestDialWhileThePeersCallIsHalfDone(t *testing.T) {
	caller, called := NewEnd(t, 0, Local), NewEnd(t, 1, Local)
	conn := Must(net.Dial("tcp", called.Config.Self.Addrs[0].String()))
	defer conn.Close()
	// By now the called end has made a link, and waits for the caller's choice.
	Check(t, Second(handshake.DialRank(conn, caller.Config.Self, called.Config.Self, false)), Second(conn.Read(make([]byte, 1))))
	Check(t, SendAll(Bounded(t), called.To(caller), []int{9}), RecvAll(Bounded(t), caller.To(called), []int{9}))
}

// impostors returns addresses at which a peer is not, and what each gives.
func impostors(t *testing.T) (addrs []netip.AddrPort, errs []string) {
	closed, web := Listen(), Listen()
	closeForGood(t, closed)
	t.Cleanup(func() { web.Close() })
	go func() {
		for conn, err := web.Accept(); err == nil; conn, err = web.Accept() {
			_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	for _, l := range []*net.TCPListener{closed, web} {
		addrs = append(addrs, l.Addr().(*net.TCPAddr).AddrPort())
	}
	// The same rank of the same job number, on another machine.
	other := NewEnd(t, 1, Local)
	t.Cleanup(func() {
		if len(other.Peers()) != 0 {
			t.Error("the wrong process made a link")
		}
	})
	return append(addrs, other.Config.Self.Addrs...), []string{"connection refused", "other than xensock", "another process"}
}

func TestWrongMachinesAreToldApart(t *testing.T) {
	a, b := NewEnd(t, 0, Local), NewEnd(t, 1, Local)
	record := b.Config.Self
	wrong, _ := impostors(t)
	silent := Listen()
	defer silent.Close()
	record.Addrs = slices.Concat(wrong, []netip.AddrPort{silent.Addr().(*net.TCPAddr).AddrPort()}, record.Addrs)
	Check(t, SendAll(Bounded(t), a.Peer(record), []int{5}), RecvAll(Bounded(t), b.To(a), []int{5}))
}

func TestUnreachablePeerNamesEachAddress(t *testing.T) {
	t.Parallel()
	a := NewEnd(t, 0, func(cfg *Setup) { cfg.PeerTimeout = 2 * time.Second })
	record := modex.Record{Process: modex.Process{Job: 1, Rank: 1}, Guest: a.Config.Self.Guest, Host: "vm9"}
	var reasons []string
	record.Addrs, reasons = impostors(t)
	err := SendAll(Bounded(t), a.Peer(record), []int{5})
	if !errors.Is(err, node.ErrUnreachable) {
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
	a, b := NewEnd(t, 0, Local), NewEnd(t, 1, Local)
	call := func() net.Conn {
		conn := Must(net.Dial("tcp", b.Config.Self.Addrs[0].String()))
		t.Cleanup(func() { conn.Close() })
		Check(t, conn.SetDeadline(time.Now().Add(5*time.Second)))
		return conn
	}
	call() // and say nothing
	const magic = "xensock\n"
	// greet exchanges hellos, and returns the acceptor's proof.
	var transcript []byte
	greet := func(conn net.Conn) []byte {
		hello := Must(json.Marshal(map[string]any{"oldest": 2, "newest": 2}))
		hello = append(binary.BigEndian.AppendUint16([]byte(magic), uint16(len(hello))), hello...)
		Check(t, Second(conn.Write(hello)))
		head := make([]byte, len(magic)+2)
		Check(t, Second(io.ReadFull(conn, head)))
		rest := make([]byte, binary.BigEndian.Uint16(head[len(magic):])+sha256.Size)
		Check(t, Second(io.ReadFull(conn, rest)))
		transcript = slices.Concat(hello, head, rest[:len(rest)-sha256.Size])
		return rest[len(rest)-sha256.Size:]
	}
	for name, last := range map[string]func(net.Conn) []byte{
		"nonsense": func(net.Conn) []byte { return Noise()[:len(magic)+2] },
		"bad JSON": func(net.Conn) []byte { return []byte(magic + "\x00\x01{") },
		"wrong secret": func(conn net.Conn) []byte {
			greet(conn)
			mac := hmac.New(sha256.New, new(modex.Secret)[:])
			mac.Write(append([]byte("dialer"), transcript...))
			return mac.Sum(nil)
		},
		"the acceptor's own proof": greet,
	} {
		conn := call()
		if err := errors.Join(Second(conn.Write(last(conn))), Second(io.ReadAll(conn))); err != nil || len(b.Peers()) != 0 {
			t.Errorf("%s: want a hang-up and no link, got %v and %d", name, err, len(b.Peers()))
		}
	}
	Check(t, Talk(Bounded(t), a.To(b), b.To(a), 1))
}

func TestPeerThatListensOnlyOnLoopbackInAnotherGuest(t *testing.T) {
	a, b := NewEnd(t, 0), NewEnd(t, 1)
	record := b.Config.Self
	record.Guest = modex.ID{2}
	err := SendAll(Bounded(t), a.Peer(record), []int{5})
	if !errors.Is(err, node.ErrUnreachable) || !strings.Contains(err.Error(), "if_include") || strings.Contains(err.Error(), "firewall") {
		t.Error(err)
	}
}
