package node_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/node"
	. "github.com/xensock/xensock/internal/testkit/linktest"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestSilentStrangersNeitherPileUpNorKeepAPeerOut(t *testing.T) {
	t.Parallel()
	a, b := NewEnd(t, 0, Local), NewEnd(t, 1, Local)
	start, calls := time.Now(), make([]net.Conn, node.MaxHandshakes+10)
	for i := range calls {
		calls[i] = Must(net.Dial("tcp", b.Config.Self.Addrs[0].String()))
		defer calls[i].Close()
	}
	// Without a limit, they would be hung up on only at node.HandshakeTimeout.
	for _, call := range calls[:10] {
		Check(t, call.SetDeadline(start.Add(node.HandshakeTimeout-time.Second)), Second(io.ReadAll(call)))
	}
	last := calls[len(calls)-1]
	Check(t, last.SetDeadline(time.Now().Add(10*time.Millisecond)))
	if _, err := io.ReadAll(last); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the newest caller has not had its turn: %v", err)
	}
	Check(t, Talk(Bounded(t), a.To(b), b.To(a), 1))
}

func TestQuickHangUpsEndTheCalling(t *testing.T) { callOneThatHangsUp(t, 0) }

// callOneThatHangsUp expects the caller to give up only if there is no delay.
func callOneThatHangsUp(t *testing.T, delay time.Duration) {
	t.Parallel()
	listener, calls := Listen(), make(chan struct{}, 100)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			calls <- struct{}{}
			time.AfterFunc(delay+time.Millisecond, func() { conn.Close() })
		}
	}()
	peer := NewEnd(t, 1, Local).Config.Self
	peer.Addrs = []netip.AddrPort{listener.Addr().(*net.TCPAddr).AddrPort()}
	l := NewEnd(t, 0, Local).Peer(peer)
	_ = l.TrySend(new(Outgoing)) // only to make it call
	Eventually(t, "it has given up, or called once more", func() bool { return l.Context().Err() != nil || len(calls) > node.MaxHangUps+1 })
	if gaveUp := l.Context().Err() != nil; gaveUp != (delay == 0) {
		t.Errorf("after %d hang-ups that took %v: %v", len(calls), delay, context.Cause(l.Context()))
	}
}
