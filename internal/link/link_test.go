package link

import (
	"context"
	"errors"
	"os"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/cheader"
	"github.com/xensock/xensock/ringbuf"
)

func TestGeneratedHeader(t *testing.T) {
	var h cheader.Header
	h.Include("../../ringbuf/layout.h")
	for _, c := range []struct {
		name  string
		value uint64
	}{
		{"LEASE_LENT", leaseLent}, {"LEASE_BUSY", leaseBusy}, {"FRAME_HEADER", frameHeader}, {"MAX_FRAME_BODY", maxFrameBody},
		{"FRAME_DATA", uint64(frameData)}, {"FRAME_CREDIT", uint64(frameCredit)}, {"WINDOW", window}, {"REPAY_AT", repayAt},
	} {
		h.Const(c.name, c.value)
	}
	h.Struct(reflect.TypeFor[gate]())
	h.Struct(reflect.TypeFor[lease]())
	h.Struct(reflect.TypeFor[Port]())
	h.Struct(reflect.TypeFor[Signals]())
	h.Struct(reflect.TypeFor[Sockets]())
	h.Check(t, "layout.h")
}

func TestEverySizeNearEachLimit(t *testing.T) {
	const ring = MinRingSize
	var sizes []int
	for _, limit := range []int{9, 64, ringbuf.MaxPayload(ring) / 2, ringbuf.MaxPayload(ring), ring, 2 * ring, 16 << 10, maxFrameBody} {
		for size := limit - 9; size <= limit+9; size++ {
			sizes = append(sizes, size)
		}
	}
	sizes = append(sizes, window-frameHeader, window+1)
	onEveryPath(t, func(t *testing.T, via option, path Path) {
		a, b := pair(t, via, ringSize(ring))
		Check(t, talk(bounded(t), a, b, sizes...))
		expectPath(t, path, a, b)
	})
}

func TestLongestMessage(t *testing.T) {
	a, b := pair(t, local, ringSize(1<<20))
	Check(t, talk(bounded(t), a, b, MaxMessage))
	if err := a.TrySend(&Outgoing{Body: noise[:MaxMessage+1]}); err == nil || errors.Is(err, ErrNotReady) {
		t.Errorf("one byte more: %v", err)
	}
}

// fill sends until the link has taken nothing for a while, and returns the sizes.
func fill(t *testing.T, l *Link, size int) []int {
	Check(t, l.Upgrade(bounded(t)))
	for n := 0; n*size < 4*window; n++ {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		err := l.Send(ctx, &Outgoing{Tag: ringbuf.Tag(n), Body: content(n, size)})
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
	onEveryPath(t, func(t *testing.T, via option, path Path) {
		a, sleeper, c := newEnd(t, 0, via), newEnd(t, 1, via), newEnd(t, 2, via)
		backlog := fill(t, a.to(sleeper), 3000)
		Check(t, talk(bounded(t), a.to(c), c.to(a), 1, 1<<20))
		Check(t, recvAll(bounded(t), sleeper.to(a), backlog))
		expectPath(t, path, a.to(c), a.to(sleeper))
	})
}

func TestCloseDeliversWhatWasSent(t *testing.T) {
	onEveryPath(t, func(t *testing.T, via option, path Path) {
		a, b := pair(t, via)
		backlog := fill(t, a, 1000)
		Check(t, sendAll(bounded(t), b, []int{5})) // never read, which must not reset anything
		Check(t, a.node.Close(bounded(t)))
		Check(t, recvAll(bounded(t), b, backlog))
		_ = expectEnd(t, b, ErrClosed)
		if err := b.TrySend(&Outgoing{}); !errors.Is(err, ErrClosed) {
			t.Errorf("send after close: %v", err)
		}
		expectPath(t, path, a, b)
	})
}

func TestRingPathAllocatesNothing(t *testing.T) {
	a, b := pair(t, local)
	Check(t, talk(bounded(t), a, b, 1))
	allocs := testing.AllocsPerRun(1000, func() {
		sent := a.TrySend(&Outgoing{Body: noise[:100]})
		if _, err := b.TryRecv(); err != nil || sent != nil {
			t.Fatal(sent, err)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations a message", allocs)
	}
	expectPath(t, Shared, a, b)
}

func TestPollServesTCPWithoutTheGoroutine(t *testing.T) {
	a, b := pair(t)
	Check(t, talk(bounded(t), a, b, 1))
	b.node.poller.stopWaiting()
	if n := b.node.signals.Sockets.Load(); n != 1 {
		t.Errorf("Sockets = %d", n)
	}
	Check(t, sendAll(bounded(t), a, []int{7}))
	Eventually(t, "the message arrives", func() bool { b.node.Poll(); return b.port.Mail.Load() == 1 && b.Status().TCP.Received == 8 })
	Check(t, recvAll(bounded(t), b, []int{7}))
	b.fail(errors.New("nobody serves this link any more"))
}

func TestNothingIsLeftBehind(t *testing.T) {
	descriptors := func() int { return len(Must(os.ReadDir("/proc/self/fd"))) }
	path := RegionFile(t, 1<<20)
	watcher := newEnd(t, 9, region(path)).cfg.Backends[0]
	free, fds, goroutines := watcher.Space().Free, descriptors(), runtime.NumGoroutine()
	for range 20 {
		t.Run("", func(t *testing.T) {
			a, b := pair(t, region(path))
			Check(t, talk(bounded(t), a, b, 1, 100_000))
			Check(t, Together(func() error { return a.Close(bounded(t)) }, func() error { return b.Close(bounded(t)) }))
			if now := watcher.Space().Free; now != free {
				t.Errorf("%d bytes free after the close, %d before", now, free)
			}
		})
	}
	Eventually(t, "descriptors and goroutines are back", func() bool { return descriptors() <= fds && runtime.NumGoroutine() <= goroutines })
}
