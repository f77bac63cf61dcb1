package btl

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
	"github.com/xensock/xensock/internal/testkit/scribble"
	"github.com/xensock/xensock/ringbuf"
)

// churn has two ranks send, receive, put and get until ctx ends or their link does,
// and returns the cause. A damaged payload may make one operation fail, or never end.
func churn(ctx context.Context, t *testing.T, a, b *Rank) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var steps []func() error
	for _, ranks := range [][2]*Rank{{a, b}, {b, a}} {
		r, peer, key := ranks[0], ranks[1].Rank(), ranks[1].Register(make([]byte, 4096))
		for _, operation := range []func(context.Context, []byte) error{
			func(ctx context.Context, buf []byte) error { return r.Send(ctx, peer, 0, buf) },
			func(ctx context.Context, buf []byte) error { return Second(r.Recv(ctx, peer, buf[:cap(buf)])) },
			func(ctx context.Context, buf []byte) error { return r.Put(ctx, peer, key, 0, buf) },
			func(ctx context.Context, buf []byte) error { return r.Get(ctx, peer, key, 0, buf) },
		} {
			steps = append(steps, func() error {
				for i, buf := 0, make([]byte, 4096); ctx.Err() == nil; i++ {
					brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
					err := operation(brief, buf[:i*997%len(buf)])
					if lost, ok := errors.AsType[*PeerError](err); ok && lost.Rank == peer {
						end(err)
					} else if errors.Is(err, io.ErrShortBuffer) {
						<-brief.Done()
					} else if err != nil && !IsAny(err, context.DeadlineExceeded, context.Canceled, ErrKey, ErrBounds) {
						t.Error(err)
					}
					cancel()
				}
				return nil
			})
		}
	}
	_ = Together(steps...)
	return context.Cause(ctx)
}

// damage is how a link may end. A frame's kind may turn into a bye.
var damage = []error{ringbuf.ErrCorrupt, link.ErrProtocol, link.ErrPeerLost, ErrClosed}

func scribbledJob(t *testing.T, random *rand.Rand, settings string) (*scribble.Scribbler, []*Rank) {
	s := scribble.New(t, random)
	settings += ";eager_limit=1k;peer_timeout=2;backends=region;region=" + s.Path
	noise()
	return s, joinAll(t, configs(settings, settings, settings)...)
}

// abandon closes ranks without waiting for messages that the damage has lost.
func abandon(t *testing.T, ranks ...*Rank) {
	for _, r := range ranks {
		_ = r.Close(within(t, 0))
	}
}

func TestScribbledRingsEndOnlyTheirLink(t *testing.T) {
	fuzzkit.Rounds(t, 8, func(t *testing.T, random *rand.Rand) {
		s, ranks := scribbledJob(t, random, "ring_size=4k")
		defer abandon(t, ranks...)
		ctx := bounded(t)
		Check(t, talk(ctx, ranks[0], ranks[2], 1))
		s.Fresh()
		Check(t, talk(ctx, ranks[0], ranks[1], 1))
		expectPath(t, ranks[0], 1, PathShared)
		var end error
		s.During(t, s.Anything, s.Fresh(), func() {
			Check(t, Together(func() error { end = churn(ctx, t, ranks[0], ranks[1]); return nil }, func() error { return talk(ctx, ranks[0], ranks[2], 1, 50000) }))
		})
		if !IsAny(end, damage...) {
			t.Error(end)
		}
		Check(t, talk(ctx, ranks[0], ranks[2], 1, 50000))
		expectPath(t, ranks[0], 2, PathShared)
	})
}

func TestScribbledTablesStopNewRings(t *testing.T) {
	fuzzkit.Rounds(t, 4, func(t *testing.T, random *rand.Rand) {
		s, ranks := scribbledJob(t, random, "ring_size=64k")
		defer abandon(t, ranks...)
		Check(t, talk(bounded(t), ranks[0], ranks[1], 1))
		expectPath(t, ranks[0], 1, PathShared)
		s.During(t, s.Anything, s.Tables(), func() {
			if end := churn(within(t, 100*time.Millisecond), t, ranks[0], ranks[1]); !IsAny(end, damage...) && !IsAny(end, grant.ErrLost, context.DeadlineExceeded) {
				t.Error(end)
			}
		})
		s.Ruin()
		Check(t, talk(bounded(t), ranks[0], ranks[2], 1, 50000))
		expectPath(t, ranks[0], 2, PathTCP)
		if !strings.Contains(ranks[0].Peers()[2].Why, s.Path) {
			t.Errorf("%+v", ranks[0].Peers()[2])
		}
	})
}
