package link_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/node"
	. "github.com/xensock/xensock/internal/testkit/linktest"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/ringbuf"
)

func TestMain(m *testing.M) {
	ParallelByDefault(8)
	m.Run()
}

func TestEverySizeNearEachLimit(t *testing.T) {
	const ring = rings.MinSize
	var sizes []int
	for _, limit := range []int{9, 64, ringbuf.MaxPayload(ring) / 2, ringbuf.MaxPayload(ring), ring, 2 * ring, 16 << 10, frame.MaxBody} {
		for size := limit - 9; size <= limit+9; size++ {
			sizes = append(sizes, size)
		}
	}
	sizes = append(sizes, frame.Window-frame.HeaderSize, frame.Window+1)
	OnEveryPath(t, func(t *testing.T, via Option, path Path) {
		a, b := Pair(t, via, RingSize(ring))
		Check(t, Talk(Bounded(t), a, b, sizes...))
		ExpectPath(t, path, a, b)
	})
}

func TestLongestMessage(t *testing.T) {
	a, b := Pair(t, Local, RingSize(1<<20))
	Check(t, Talk(Bounded(t), a, b, MaxMessage))
	if err := a.TrySend(&Outgoing{Body: Noise()[:MaxMessage+1]}); err == nil || errors.Is(err, ErrNotReady) {
		t.Errorf("one byte more: %v", err)
	}
}

// fill sends until the link has taken nothing for a while, and returns the sizes.
func fill(t *testing.T, l *node.Peer, size int) []int {
	Check(t, l.Upgrade(Bounded(t)))
	for n := 0; n*size < 4*frame.Window; n++ {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		err := l.Send(ctx, &Outgoing{Tag: ringbuf.Tag(n), Body: Content(n, size)})
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return slices.Repeat([]int{size}, n)
		}
		Check(t, err)
	}
	t.Fatal("the backlog to a peer that reads nothing has no bound")
	return nil
}

func TestSleepingPeerHoldsUpNobodyElse(t *testing.T) {
	OnEveryPath(t, func(t *testing.T, via Option, path Path) {
		a, sleeper, c := NewEnd(t, 0, via), NewEnd(t, 1, via), NewEnd(t, 2, via)
		backlog := fill(t, a.To(sleeper), 3000)
		Check(t, Talk(Bounded(t), a.To(c), c.To(a), 1, 1<<20))
		Check(t, RecvAll(Bounded(t), sleeper.To(a), backlog))
		ExpectPath(t, path, a.To(c), a.To(sleeper))
	})
}

func TestCloseDeliversWhatWasSent(t *testing.T) {
	OnEveryPath(t, func(t *testing.T, via Option, path Path) {
		closing, other := NewEnd(t, 0, via), NewEnd(t, 1, via)
		a, b := closing.To(other), other.To(closing)
		backlog := fill(t, a, 1000)
		Check(t, SendAll(Bounded(t), b, []int{5})) // never read, which must not reset anything
		Check(t, closing.Close(Bounded(t)))
		Check(t, RecvAll(Bounded(t), b, backlog))
		_ = ExpectEnd(t, b, ErrClosed)
		if err := b.TrySend(&Outgoing{}); !errors.Is(err, ErrClosed) {
			t.Errorf("send after close: %v", err)
		}
		ExpectPath(t, path, a, b)
	})
}

func TestRingPathAllocatesNothing(t *testing.T) {
	a, b := Pair(t, Local)
	Check(t, Talk(Bounded(t), a, b, 1))
	allocs := testing.AllocsPerRun(1000, func() {
		sent := a.TrySend(&Outgoing{Body: Noise()[:100]})
		if _, err := b.TryRecv(); err != nil || sent != nil {
			t.Fatal(sent, err)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations a message", allocs)
	}
	ExpectPath(t, Shared, a, b)
}

func TestNothingIsLeftBehind(t *testing.T) {
	descriptors := func() int { return len(Must(os.ReadDir("/proc/self/fd"))) }
	path := RegionFile(t, 1<<20)
	watcher := NewEnd(t, 9, Region(path)).Config.Backends[0]
	free, fds, goroutines := watcher.Space().Free, descriptors(), runtime.NumGoroutine()
	for range 20 {
		t.Run("", func(t *testing.T) {
			a, b := Pair(t, Region(path))
			Check(t, Talk(Bounded(t), a, b, 1, 100_000))
			Check(t, Together(func() error { return a.Close(Bounded(t)) }, func() error { return b.Close(Bounded(t)) }))
			if now := watcher.Space().Free; now != free {
				t.Errorf("%d bytes free after the close, %d before", now, free)
			}
		})
	}
	Eventually(t, "descriptors and goroutines are back", func() bool { return descriptors() <= fds && runtime.NumGoroutine() <= goroutines })
}

func TestALinkOnTCPTellsCOfMessages(t *testing.T) {
	sending, receiving := NewEnd(t, 0), NewEnd(t, 1)
	a, b := sending.To(receiving), receiving.To(sending)
	Check(t, Talk(Bounded(t), a, b, 1))
	if n := receiving.Alarm.Signals.Sockets.Load(); n != 1 {
		t.Errorf("Sockets = %d", n)
	}
	Check(t, SendAll(Bounded(t), a, []int{7}))
	Eventually(t, "the message arrives", func() bool { return b.FastPath().InboxPending.Load() == 1 && b.Status().TCP.Received == 8 })
	Check(t, RecvAll(Bounded(t), b, []int{7}))
}

func TestALinkPassesThroughItsStatesInOrder(t *testing.T) {
	a, b := Pair(t, Local)
	expect := func(last State) {
		t.Helper()
		for state := Connecting; state <= Ended; state++ {
			select {
			case <-a.Entered(state):
				if state > last {
					t.Errorf("state %d was entered before its time", state)
				}
			default:
				if state <= last {
					t.Errorf("state %d was not entered", state)
				}
			}
		}
	}
	expect(Dormant)
	Check(t, Talk(Bounded(t), a, b, 1), a.WaitOpen(Bounded(t)))
	expect(Open)
	if a.Conn().Choose(0).Serial != 0 {
		t.Error("a link with a sound connection has claimed a second")
	}
	Check(t, a.Close(Bounded(t)))
	expect(Ended)
}
