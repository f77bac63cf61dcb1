package node_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/node"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/linktest"
	"github.com/xensock/xensock/internal/testkit/seed"
	"github.com/xensock/xensock/modex"
)

func randomSizes(r *rand.Rand, count int) (sizes []int) {
	for range count {
		sizes = append(sizes, r.IntN(1<<r.IntN(20)))
	}
	return sizes
}

// The first flows are cut after so many bytes, which are in the handshake, the first round,
// the messages or the close.
func TestACutAtAnyByteOfALinksLife(t *testing.T) {
	r := seed.Random(t)
	OnEveryPath(t, func(t *testing.T, via Option, path link.Path) {
		for total := int64(r.IntN(20)); ; total += 20 {
			budget := total
			f := &firewall{t: t, allowance: func() int64 {
				allowance := budget
				budget = unlimited()
				return allowance
			}}
			ends := []End{NewEnd(t, 0, via, f.guard), NewEnd(t, 1, via, f.guard)}
			caller, called := ends[total/20%2], ends[1-total/20%2]
			a, b := caller.To(called), called.To(caller)
			sizes := []int{1, 100}
			Check(t, SendAll(Bounded(t), a, sizes), RecvAll(Bounded(t), b, sizes), SendAll(Bounded(t), b, sizes))
			Check(t, caller.Close(Bounded(t)), RecvAll(Bounded(t), a, sizes))
			_ = ExpectEnd(t, b, link.ErrClosed)
			ExpectPath(t, path, a, b)
			if f.cuts.Load() == 0 {
				if total < 1000 {
					t.Errorf("a link's life has only %d bytes", total)
				}
				return
			}
		}
	})
}

func TestMessagesSurviveCutsInTrafficAndInReconnections(t *testing.T) {
	r := seed.Random(t)
	sizes := randomSizes(r, 1500)
	f := &firewall{t: t, allowance: func() int64 { return r.Int64N(1 << (9 + r.IntN(14))) }}
	a, b := Pair(t, f.guard)
	Check(t, Talk(Bounded(t), a, b, sizes...), a.Close(Bounded(t)))
	ExpectPath(t, link.TCP, a, b)
	if cuts := f.cuts.Load(); cuts < 50 {
		t.Errorf("only %d cuts", cuts)
	}
}

func TestRingsCarryOnThroughAnOutageLongerThanTheTimeout(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	f := &firewall{t: t, allowance: unlimited}
	a, b := Pair(t, Local, f.guard, RingSize(16<<10), func(cfg *Setup) { cfg.PeerTimeout = timeout })
	Check(t, Talk(Bounded(t), a, b, 1))
	f.swallowing.Store(true)
	f.resetAll()
	// Both ends sleep, and no Wake frame gets through.
	for began := time.Now(); time.Since(began) < 2*timeout; {
		Check(t, Talk(Bounded(t), a, b, 1, 100<<10))
	}
	f.swallowing.Store(false)
	Check(t, a.Close(Bounded(t)))
	ExpectPath(t, link.Shared, a, b)
}

func TestAFlowThatSwallowsItsBytesIsReplaced(t *testing.T) {
	t.Parallel()
	f := &firewall{t: t, allowance: unlimited}
	a, b := Pair(t, f.guard, func(cfg *Setup) { cfg.PeerTimeout = 2 * time.Second })
	Check(t, Talk(Bounded(t), a, b, 1))
	f.swallowing.Store(true)
	time.AfterFunc(frame.MaxPingInterval/2, func() { f.swallowing.Store(false) })
	Check(t, Talk(Bounded(t), a, b, 1, 2*frame.Window))
}

func TestADeathBehindAFlowThatSwallowsItsBytesIsReported(t *testing.T) {
	t.Parallel()
	f := &firewall{t: t, allowance: unlimited}
	short := func(cfg *Setup) { cfg.PeerTimeout = 2 * time.Second }
	own, other := NewEnd(t, 0, f.guard, short), NewEnd(t, 1, f.guard, short)
	a, b := own.To(other), other.To(own)
	Check(t, Talk(Bounded(t), a, b, 1))
	f.swallowing.Store(true)
	vanish(t, other, b, nil)
	_ = ExpectEnd(t, a, link.ErrPeerLost)
}

func TestAPeerThatCannotBeCalledCallsAgain(t *testing.T) {
	t.Parallel()
	caller, called := NewEnd(t, 1, func(cfg *Setup) { cfg.Self.Addrs = nil }), NewEnd(t, 0)
	a := caller.To(called)
	Check(t, SendAll(Bounded(t), a, []int{1}))
	b := called.Arrival()
	Check(t, RecvAll(Bounded(t), b, []int{1}))
	Reset(b.Link)
	Check(t, Talk(Bounded(t), a, b, 2))
	vanish(t, caller, a, nil)
	_ = ExpectEnd(t, b, link.ErrPeerLost)
}

func TestAPathThatCutsEveryReplayEndsTheLink(t *testing.T) {
	t.Parallel()
	f := &firewall{t: t, allowance: unlimited}
	a, b := Pair(t, f.guard, func(cfg *Setup) { cfg.PeerTimeout = time.Second })
	Check(t, Talk(Bounded(t), a, b, 1))
	f.poisoned.Store(true)
	Check(t, a.Send(Bounded(t), &link.Outgoing{Body: []byte(poison)}))
	if _, err := a.Recv(Bounded(t)); !strings.Contains(fmt.Sprint(err), link.ErrTimeout.Error()) {
		t.Error(err)
	}
}

func TestTheLogIsOnlyAsLargeAsTheTrafficNeeds(t *testing.T) {
	t.Parallel()
	a, b := Pair(t, func(cfg *Setup) { cfg.PeerTimeout = 2 * time.Second })
	logSize := func() uint64 {
		a.LendOut()
		return a.FastPath().Lease.LogSize
	}
	const size = 10_000
	// The log shrinks in any pause, such as a busy machine makes.
	var largest uint64
	for range 30 {
		for range 10 {
			Check(t, Talk(Bounded(t), a, b, size))
		}
		largest = max(largest, logSize())
	}
	if largest < size || largest > 8*size {
		t.Errorf("a dialogue of %d bytes at a time has a log of %d", size, largest)
	}
	Check(t, Talk(Bounded(t), a, b, 4*frame.Window))
	if got := logSize(); got > 2*frame.Window {
		t.Errorf("a log of %d bytes", got)
	}
	Eventually(t, "an idle link's log shrinks", func() bool { return logSize() < size })
}

// stopped makes an end that accepts no call while the mutex is held, as in a debugger. Its
// backlog is full after the first, as if many other ranks had called too.
func stopped(mu *sync.RWMutex) Option {
	return func(cfg *Setup) { cfg.Listeners[0] = stoppable{cfg.Listeners[0].(*net.TCPListener), mu} }
}

type stoppable struct {
	*net.TCPListener
	mu *sync.RWMutex
}

func (s stoppable) Accept() (net.Conn, error) {
	conn, err := s.TCPListener.Accept()
	if err != nil {
		return nil, err
	}
	if !s.mu.TryRLock() {
		// These fail only once the listener is closed.
		_ = setBacklog(s.TCPListener, 0)
		defer func() { _ = setBacklog(s.TCPListener, 100) }()
		// If this call is not taken, the backlog is full already.
		filler, err := net.DialTimeout("tcp", s.Addr().String(), time.Second)
		if err == nil {
			filler.Close()
		}
		s.mu.RLock()
	}
	s.mu.RUnlock()
	return conn, nil
}

func TestAStoppedPeerIsWaitedFor(t *testing.T) {
	t.Parallel()
	const timeout = timeToConnect
	for _, when := range []string{"before the first message", "after a cut"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			var debugger sync.RWMutex
			options := []Option{stopped(&debugger), func(cfg *Setup) { cfg.PeerTimeout = timeout }}
			own, other := NewEnd(t, 0, options...), NewEnd(t, 1, options...)
			a, b := own.To(other), other.To(own)
			early := when == "before the first message"
			if !early {
				Check(t, Talk(Bounded(t), a, b, 1))
			}
			debugger.Lock()
			if !early {
				Reset(a.Link)
			}
			time.AfterFunc(node.FirstPatience+5*timeout, debugger.Unlock)
			Check(t, SendAll(Bounded(t), a, []int{5}), RecvAll(Bounded(t), b, []int{5}))
			if early && (len(own.Warnings) != 1 || !strings.Contains(<-own.Warnings, "still waiting for rank 1")) {
				t.Error("the user is not told, once, what the wait is for")
			}
		})
	}
}

// vanish ends a link without a word, and lets a successor have its node's port first.
func vanish(t *testing.T, e End, l *node.Peer, successor func(net.Listener)) {
	port := e.Config.Listeners[0]
	if successor == nil {
		closeForGood(t, port)
	} else {
		port.Close()
		successor(Must(net.Listen("tcp", port.Addr().String())))
	}
	l.Conn().SendLast(frame.Wake, nil)
	l.Fail(context.Canceled)
}

func TestADeathIsReportedWhoeverHasThePortNow(t *testing.T) {
	for want, successor := range map[string]func(*testing.T, End) func(net.Listener){
		"connection refused": func(*testing.T, End) func(net.Listener) { return nil },
		"another process": func(t *testing.T, dead End) func(net.Listener) {
			return func(port net.Listener) {
				NewEnd(t, dead.Config.Self.Process.Rank, func(cfg *Setup) { cfg.Listeners = append(cfg.Listeners, port) })
			}
		},
	} {
		for dying := range 2 {
			// With no timeout, only the new call can show the death.
			forEver := func(cfg *Setup) { cfg.PeerTimeout = 0 }
			ends := []End{NewEnd(t, 0, forEver), NewEnd(t, 1, forEver)}
			Check(t, SendAll(Bounded(t), ends[0].To(ends[1]), []int{1}))
			dead := ends[dying]
			Eventually(t, "the called end has the link", func() bool { return len(ends[1].Peers()) == 1 })
			Check(t, RecvAll(Bounded(t), ends[1].Peers()[0], []int{1}))
			vanish(t, dead, dead.Peers()[0], successor(t, dead))
			err := ExpectEnd(t, ends[1-dying].Peers()[0], link.ErrPeerLost)
			if !strings.Contains(err.Error(), want) {
				t.Errorf("want %q in: %v", want, err)
			}
		}
	}
}

func TestANewProcessOfTheSameRankCannotTakeALinkOver(t *testing.T) {
	for rank := range uint32(2) {
		own, other := NewEnd(t, rank), NewEnd(t, 1-rank)
		a, b := own.To(other), other.To(own)
		Check(t, Talk(Bounded(t), a, b, 1))
		// It has read the address record, and says that the link's connection is lost.
		impostor := other.Config.Self
		impostor.Secret = modex.Secret{1}
		conn := Must(net.Dial("tcp", own.Config.Self.Addrs[0].String()))
		Check(t, Second(handshake.DialRank(conn, impostor, own.Config.Self, true)))
		_ = handshake.Standing{Serial: 99}.Send(conn)
		_, err := handshake.RecvStanding(conn)
		conn.Close()
		if !errors.Is(err, link.ErrPeerLost) || !strings.Contains(err.Error(), "another process") {
			t.Errorf("the impostor got %v", err)
		}
		Check(t, Talk(Bounded(t), a, b, 2))
	}
}

func TestAnEndThatHasForgottenWhatItAcknowledgedIsRefused(t *testing.T) {
	own, other := NewEnd(t, 0), NewEnd(t, 1)
	a, b := own.To(other), other.To(own)
	Check(t, Talk(Bounded(t), a, b, 2*frame.Window))
	conn := Must(net.Dial("tcp", own.Config.Self.Addrs[0].String()))
	defer conn.Close()
	Check(t, Second(handshake.DialRank(conn, other.Config.Self, own.Config.Self, true)), handshake.Standing{Serial: 99}.Send(conn))
	choice := Must(handshake.RecvStanding(conn))
	Check(t, handshake.Standing{Serial: choice.Serial, Received: 5}.Send(conn))
	if err := ExpectEnd(t, a, link.ErrProtocol); !strings.Contains(err.Error(), "snapshot") {
		t.Error(err)
	}
}

func TestAFirewallThatRejectsEverythingForAWhileKillsNobody(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	Check(t, Shell("ip link set lo up"))
	a, b := Pair(t)
	Check(t, Talk(Bounded(t), a, b, 1))
	Check(t, filterInput("ip protocol tcp reject"))
	Reset(a.Link)
	time.Sleep(2 * time.Second) // for several calls
	Check(t, Shell("nft delete table ip f"), Talk(Bounded(t), a, b, 2))
}

func TestADeathIsReportedWhereNoCallGetsThrough(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	Check(t, Shell("ip link set lo up"))
	forEver := func(cfg *Setup) { cfg.PeerTimeout = 0 }
	caller, called := NewEnd(t, 0, forEver), NewEnd(t, 1, forEver)
	a, b := caller.To(called), called.To(caller)
	Check(t, SendAll(Bounded(t), a, []int{1}), RecvAll(Bounded(t), b, []int{1}))
	Check(t, filterInput("tcp flags syn drop"))
	vanish(t, caller, a, nil)
	_ = ExpectEnd(t, b, link.ErrPeerLost)
}
