package node_test

import (
	"net"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/handshake"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/linktest"
)

func TestOnlyAnEndedOrUnusedPeerIsForgotten(t *testing.T) {
	a, b := NewEnd(t, 0, Local), NewEnd(t, 1, Local)
	unused := a.Expect(b.Config.Self)
	if !a.Forget(unused) || len(a.Peers()) != 0 {
		t.Fatal("an unused peer is kept")
	}
	p := a.Expect(b.Config.Self)
	if p == unused || a.Forget(unused) {
		t.Fatal("a forgotten peer is back")
	}
	Check(t, SendAll(Bounded(t), p, []int{9}), RecvAll(Bounded(t), b.To(a), []int{9}))
	if a.Forget(p) {
		t.Fatal("a peer is forgotten while its link is open")
	}
	Check(t, p.Close(Bounded(t)))
	if a.Forget(p) {
		t.Fatal("a peer is forgotten before its owner has heard of it")
	}
	if a.Arrival() != p || !a.Forget(p) || len(a.Peers()) != 0 {
		t.Fatal("an ended peer is kept")
	}
}

func TestPeerThatIsCallingIsNotForgotten(t *testing.T) {
	caller, called := NewEnd(t, 0, Local), NewEnd(t, 1, Local)
	p := called.Expect(caller.Config.Self)
	conn := Must(net.Dial("tcp", called.Config.Self.Addrs[0].String()))
	defer conn.Close()
	// The called end now waits for the caller's choice, and its link is still dormant.
	Check(t, Second(handshake.DialRank(conn, caller.Config.Self, called.Config.Self, false)), Second(conn.Read(make([]byte, 1))))
	if called.Forget(p) {
		t.Error("the peer is forgotten in the middle of its call")
	}
}

func TestNothingRefersToAForgottenPeer(t *testing.T) {
	a, b := NewEnd(t, 0, Local), NewEnd(t, 1, Local)
	forgotten := talkAndForget(t, a, b)
	ctx := Bounded(t)
	for forgotten.Value() != nil {
		Check(t, ctx.Err())
		runtime.GC()
		time.Sleep(time.Millisecond)
	}
	runtime.KeepAlive(a)
}

func talkAndForget(t *testing.T, a, b End) weak.Pointer[link.Link] {
	p := a.To(b)
	Check(t, Talk(Bounded(t), p, b.To(a), 1, 100000), p.Close(Bounded(t)))
	if a.Arrival() != p || !a.Forget(p) {
		t.Fatal("an ended peer is kept")
	}
	return weak.Make(p.Link)
}
