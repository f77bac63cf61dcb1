package btl

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

// twoProbes is long enough for a receive from Any to have looked for the other ranks twice.
const twoProbes = 2500 * time.Millisecond

func expectNoLinks(t *testing.T, ranks ...*Rank) {
	t.Helper()
	for _, r := range ranks {
		if peers := r.component.Node.Peers(); len(peers) > 0 {
			t.Errorf("rank %d has %d links", r.Rank(), len(peers))
		}
	}
}

func TestAnyEndsWhenItsOnlyPeerDiesUnlinked(t *testing.T) {
	t.Setenv("XENSOCK_TEST_QUIET", "1")
	onEveryPath(t, func(t *testing.T, settings string, _ Path) {
		r, children := underSlurm(t, settings, 2)
		Check(t, children[1].Process.Kill())
		for range 2 {
			err := recvAll(bounded(t), r, Any, 1)
			expect(t, err, ErrUnreachable, "no peer is left", "its process has ended")
			expectDeath(t, err, 1)
		}
	})
}

func TestAnyWaitsForAStoppedPeerUntilItDies(t *testing.T) {
	t.Setenv("XENSOCK_TEST_QUIET", "1")
	r, children := underSlurm(t, "", 3)
	Check(t, children[1].Process.Kill(), children[2].Process.Signal(syscall.SIGSTOP))
	expect(t, recvAll(within(t, twoProbes), r, Any, 1), context.DeadlineExceeded)
	Check(t, children[2].Process.Kill())
	expect(t, recvAll(bounded(t), r, Any, 1), ErrUnreachable, "no peer is left")
}

func TestAnyWaitsForTheLastOfManyRanksWithoutLinks(t *testing.T) {
	const size, last = 24, 21
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		t.Parallel()
		ranks, ctx := joinAll(t, configs(slices.Repeat([]string{settings}, size)...)...), bounded(t)
		// Rank 1 stays until the end, and the ranks between it and the last leave at once.
		for _, r := range ranks[2:] {
			if r.Rank() != last {
				Check(t, r.Close(ctx))
			}
		}
		expect(t, recvAll(within(t, twoProbes), ranks[1], Any, 1), context.DeadlineExceeded)
		expectNoLinks(t, ranks...)

		Check(t, sendAll(ctx, ranks[last], 1, 10), recvAll(ctx, ranks[1], Any, 10), ranks[last].Close(ctx))
		expectPath(t, ranks[1], last, path)
		expect(t, recvAll(within(t, 10*time.Millisecond), ranks[1], Any, 1), context.DeadlineExceeded)
		Check(t, ranks[0].Close(ctx))
		waiter := func() error {
			if err := recvAll(ctx, ranks[1], Any, 1); !errors.As(err, new(*PeerError)) {
				return errors.Join(err, errors.New("a receive was not told that no peer is left"))
			}
			return nil
		}
		Check(t, Together(waiter, waiter, waiter))
	})
}

func TestShortReceivesFromAnyLearnThatNoPeerIsLeft(t *testing.T) {
	t.Parallel()
	a, b := pair(t, "")
	ctx := bounded(t)
	Check(t, b.Close(ctx))
	err := context.DeadlineExceeded
	for errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = recvAll(within(t, 20*time.Millisecond), a, Any, 1)
	}
	expect(t, err, ErrUnreachable, "no peer is left")
}

// A call that is cancelled at once can leave a peer in use whose link has not begun.
func TestAnyEndsForAPeerThatWasOnlyNamed(t *testing.T) {
	t.Parallel()
	a, b := pair(t, "")
	a.endpoint.Add(1)
	Check(t, b.Close(bounded(t)))
	expect(t, recvAll(bounded(t), a, Any, 1), ErrUnreachable, "rank 1 on ")
}

func TestEveryCallEndsForAPeerThatClosedUnlinked(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, _ Path) {
		ranks, ctx := joinAll(t, configs(slices.Repeat([]string{settings}, 6)...)...), bounded(t)
		for _, r := range ranks[1:] {
			Check(t, r.Close(ctx))
		}
		r := ranks[0]
		r.StartSend(5, 0, nil)
		for i, err := range []error{sendAll(ctx, r, 1, 1), recvAll(ctx, r, 2, 1), r.Put(ctx, 3, Key{}, 0, nil), r.Get(ctx, 4, Key{}, 0, nil)} {
			expect(t, err, ErrUnreachable)
			expectDeath(t, err, i+1)
		}
		expect(t, r.Close(ctx), ErrUnreachable, "not all messages were received: rank 5 on ")
	})
}
