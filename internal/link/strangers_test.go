package link

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestSilentStrangersNeitherPileUpNorKeepAPeerOut(t *testing.T) {
	t.Parallel()
	a, b := newEnd(t, 0, local), newEnd(t, 1, local)
	start, calls := time.Now(), make([]net.Conn, maxStrangers+10)
	for i := range calls {
		calls[i] = Must(net.Dial("tcp", b.cfg.Self.Addrs[0].String()))
		defer calls[i].Close()
	}
	// Without a limit, they would be hung up on only at strangerTimeout.
	for _, call := range calls[:10] {
		Check(t, call.SetDeadline(start.Add(strangerTimeout-time.Second)), Second(io.ReadAll(call)))
	}
	last := calls[len(calls)-1]
	Check(t, last.SetDeadline(time.Now().Add(10*time.Millisecond)))
	if _, err := io.ReadAll(last); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the newest caller has not had its turn: %v", err)
	}
	Check(t, talk(bounded(t), a.to(b), b.to(a), 1))
}

func TestQuickHangUpsEndTheCalling(t *testing.T) { callOneThatHangsUp(t, 0) }

// callOneThatHangsUp expects the caller to give up only if there is no delay.
func callOneThatHangsUp(t *testing.T, delay time.Duration) {
	t.Parallel()
	listener, calls := listen(), make(chan struct{}, 100)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			calls <- struct{}{}
			time.AfterFunc(delay+time.Millisecond, func() { conn.Close() })
		}
	}()
	peer := newEnd(t, 1, local).cfg.Self
	peer.Addrs = []netip.AddrPort{listener.Addr().(*net.TCPAddr).AddrPort()}
	l := newEnd(t, 0, local).Link(peer)
	go func() { _ = l.Upgrade(t.Context()) }() // only to make it call
	Eventually(t, "it has given up, or called once more", func() bool { return l.alive.Err() != nil || len(calls) > maxHangUps+1 })
	if gaveUp := l.alive.Err() != nil; gaveUp != (delay == 0) {
		t.Errorf("after %d hang-ups that took %v: %v", len(calls), delay, context.Cause(l.alive))
	}
}
