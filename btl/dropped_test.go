package btl

import (
	"errors"
	"slices"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestASenderIsToldWhatItsPeerDropped(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		for _, answers := range []bool{false, true} {
			a, b := pair(t, settings)
			ctx := bounded(t)
			Check(t, Together(func() error { return sendAll(ctx, a, 1, 1, 1<<20, 0, 30000, 1) }, func() error { return recvAll(ctx, b, 0, 1, 1<<20) }))
			if answers {
				Check(t, sendAll(ctx, b, 0, 1), recvAll(ctx, a, 1, 1))
			}
			Check(t, b.Close(ctx))
			err := a.Close(ctx)
			expect(t, err, ErrClosed, "rank 1 on ", "the peer has closed without receiving 3 messages of the 5 sent")
			if !errors.As(err, new(*PeerError)) {
				t.Errorf("%v is no PeerError", err)
			}
			expectPath(t, a, 1, path)
		}
	})
}

func TestAReceiverIsToldWhatItDropsOfASenderThatHasClosed(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		a, b := pair(t, settings)
		ctx := bounded(t)
		Check(t, sendAll(ctx, a, 1, 1, 2, 3), a.Close(ctx), recvAll(ctx, b, 0, 1))
		expect(t, b.Close(ctx), ErrClosed, "this rank has been closed without receiving 2 messages from rank 0")
		expectPath(t, a, 1, path)
	})
}

func TestARankIsToldWhatItDropsOfItsOwn(t *testing.T) {
	r, ctx := joinAll(t, configs("")...)[0], bounded(t)
	Check(t, sendAll(ctx, r, 0, 1, 2), recvAll(ctx, r, 0, 1))
	expect(t, r.Close(ctx), ErrClosed, "without receiving 1 message of the 2 sent")
}

func TestRanksThatCloseTogetherFailOnlyIfAMessageIsDropped(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, _ Path) {
		for round := range 20 {
			a, b := pair(t, settings)
			ctx, dropped := bounded(t), round%2
			Check(t, sendAll(ctx, a, 1, 1, 2), recvAll(ctx, b, 0, []int{1, 2}[:2-dropped]...))
			err := Together(func() error { return a.Close(ctx) }, func() error { return b.Close(ctx) })
			if dropped == 0 {
				Check(t, err)
			} else {
				expect(t, err, ErrClosed, "without receiving 1 message")
			}
		}
	})
}

func TestCloseReportsARefusedSendUnlessWaitHas(t *testing.T) {
	for _, waits := range []bool{false, true} {
		a, b := pair(t, "")
		ctx := bounded(t)
		Check(t, talk(ctx, a, b, 1), b.Close(ctx))
		expect(t, recvAll(ctx, a, 1, 1), ErrClosed)
		request := a.StartSend(1, 0, nil)
		if waits {
			expect(t, request.Wait(ctx), ErrClosed)
			expect(t, request.Wait(ctx), ErrClosed)
			Check(t, a.Close(ctx))
		} else {
			expect(t, a.Close(ctx), ErrClosed, "not all messages were received: rank 1 on ")
		}
	}
}

func TestAPeerThatFirstCallsDuringCloseIsTold(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, _ Path) {
		ranks, ctx := joinAll(t, configs(slices.Repeat([]string{settings}, 4)...)...), bounded(t)
		closed := startClosing(t, ranks[0])
		// Rank 0 cannot finish closing before these have returned.
		expect(t, sendAll(ctx, ranks[2], 0, 1<<20), ErrClosed, "rank 0 on ")
		ranks[3].StartSend(0, 0, nil)
		expect(t, recvAll(ctx, ranks[3], 0, 1), ErrClosed, "rank 0 on ")
		expect(t, ranks[3].Close(ctx), ErrClosed, "not all messages were received")
		Check(t, recvAll(ctx, ranks[1], 0, 1<<20), <-closed)
	})
}

// The last moment at which a peer can call is between the two steps of Close.
func TestCloseReportsTheMessagesOfAPeerThatCalledLast(t *testing.T) {
	a, b := pair(t, "")
	ctx := bounded(t)
	Check(t, b.endpoint.Close(ctx), sendAll(ctx, a, 1, 1, 2))
	expect(t, b.Close(ctx), ErrClosed, "without receiving 2 messages from rank 0")
}

func TestCloseReportsAMessageThatNeverLeft(t *testing.T) {
	a, b := pair(t, "ring_size=4k")
	ctx := bounded(t)
	// Nothing reads the ring, so most of the message stays with its sender.
	Check(t, b.endpoint.Close(ctx), sendAll(ctx, a, 1, 30000), b.Close(ctx))
	expect(t, a.Close(ctx), ErrClosed, "not all messages were received: rank 1 on ")
}
