package link_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/node"
	. "github.com/xensock/xensock/internal/testkit/linktest"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/ringbuf"
)

// die ends l without a word, as the death of its process would.
func die(l *node.Peer) {
	l.Conn().SendLast(frame.Wake, nil)
	l.Fail(errors.New("dead"))
}

// inject writes to l's socket behind its back, until that is done or fails.
func inject(l *node.Peer, b []byte) {
	// Its next ping would land among those bytes, or find that the peer has acknowledged too many.
	l.Conn().SendLast(frame.Wake, nil)
	for len(b) > 0 && l.Context().Err() == nil {
		n, err := unix.SendmsgN(int(l.FastPath().Lease.Socket.Load()), b, nil, nil, unix.MSG_NOSIGNAL)
		if err != nil && !errors.Is(err, unix.EAGAIN) {
			return
		}
		b = b[n:]
	}
}

func TestDeathComesAfterWhatWasSent(t *testing.T) {
	OnEveryPath(t, func(t *testing.T, via Option, _ Path) {
		a, b := Pair(t, via)
		sizes := []int{1, 2, 3000}
		Check(t, SendAll(Bounded(t), a, sizes))
		die(a)
		<-b.Entered(Ended)
		Check(t, RecvAll(Bounded(t), b, sizes))
		_ = ExpectEnd(t, b, ErrPeerLost)
	})
}

func TestDeathEndsABlockedSend(t *testing.T) {
	OnEveryPath(t, func(t *testing.T, via Option, _ Path) {
		a, b := Pair(t, via)
		Check(t, Talk(Bounded(t), a, b, 1))
		time.AfterFunc(20*time.Millisecond, func() { die(b) })
		if err := SendAll(Bounded(t), a, []int{MaxMessage}); !errors.Is(err, ErrPeerLost) {
			t.Error(err)
		}
	})
}

// A pausable channel can act like one to a guest that has stopped.
type pausable struct {
	control.Channel
	since *atomic.Pointer[time.Time]
}

func (p pausable) Silence() time.Duration {
	if since := p.since.Load(); since != nil {
		return time.Since(*since)
	}
	return p.Channel.Silence()
}

func TestSilence(t *testing.T) {
	const timeout = time.Second
	for name, c := range map[string]struct {
		timeout time.Duration
		paused  bool
		wait    time.Duration
		want    error
	}{
		"idle is not silent":   {timeout, false, 3 * timeout, context.DeadlineExceeded},
		"a silent guest":       {timeout, true, 3 * timeout, ErrTimeout},
		"a timeout of 0 waits": {0, true, 6 * time.Second, context.DeadlineExceeded}, // for at least one ping
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var since [2]atomic.Pointer[time.Time]
			timeouts := func(cfg *Setup) { cfg.PeerTimeout = c.timeout }
			ends := []End{NewEnd(t, 0, Local, timeouts), NewEnd(t, 1, Local, timeouts)}
			for i, conn := range connected(t) {
				l := ends[i].To(ends[1-i])
				l.Attach(pausable{Must(ends[i].Poller.NewChannel(conn)), &since[i]}, frame.StreamVersion)
			}
			a, b := ends[0].To(ends[1]), ends[1].To(ends[0])
			Check(t, Talk(Bounded(t), a, b, 1))
			if c.paused {
				since[0].Store(new(time.Now().Add(-time.Hour)))
			}
			ctx, cancel := context.WithTimeout(t.Context(), c.wait)
			defer cancel()
			if _, err := a.Recv(ctx); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestSilenceNamesTheSettingThatItsUserHas(t *testing.T) {
	const timeout = 80 * time.Millisecond
	rank := NewEnd(t, 0, func(cfg *Setup) { cfg.PeerTimeout = timeout }).To(NewEnd(t, 1))
	cfg := streamPolicy()
	cfg.PeerTimeout = timeout
	for name, l := range map[string]*Link{"peer_timeout": rank.Link, "PeerTimeout": New(cfg, "the peer", true, Hooks{})} {
		var since atomic.Pointer[time.Time]
		since.Store(new(time.Time))
		l.Attach(pausable{new(fedChannel), &since}, frame.StreamVersion)
		if err := l.WaitOpen(Bounded(t)); !errors.Is(err, ErrTimeout) || !strings.Contains(err.Error(), "raise "+name+" to") {
			t.Errorf("want %s in: %v", name, err)
		}
	}
}

func TestDamagedRingEndsTheLink(t *testing.T) {
	for name, damage := range map[string]func(ring []byte){
		"length":       func(ring []byte) { ring[2] = 0xff },
		"wiped header": func(ring []byte) { clear(ring) },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := Pair(t, Local, func(cfg *Setup) { cfg.PeerTimeout = 2 * time.Second })
			Check(t, a.Upgrade(Bounded(t)), SendAll(Bounded(t), a, []int{10}))
			damage(a.Rings().Out.Data)
			_ = ExpectEnd(t, b, ringbuf.ErrCorrupt)
			_ = ExpectEnd(t, a, ErrPeerLost)
		})
	}
}

func TestNonsenseOnTheChannelEndsTheLink(t *testing.T) {
	raw := func(kind frame.Kind, flags ringbuf.Flags, body string) []byte {
		return append(frame.AppendHeader(nil, kind, 0, flags, len(body)), body...)
	}
	for name, nonsense := range map[string][]byte{
		"unknown kind":      raw(99, 0, ""),
		"saved record":      raw(frame.Saved, 0, ""),
		"huge frame":        frame.AppendHeader(nil, frame.Data, 0, 0, 1<<31),
		"short credit":      raw(frame.Credit, 0, "x"),
		"unearned credit":   raw(frame.Credit, 0, "\xff\xff\xff\xff\xff\xff\xff\xff"),
		"short ack":         raw(frame.Ack, 0, "x"),
		"ack of too much":   append(frame.AppendNumber(nil, frame.Ack, 1<<40), raw(frame.Proposal, 0, "{}")...),
		"step out of turn":  raw(frame.Marker, 0, "{}"),
		"bad JSON":          raw(frame.Proposal, 0, "{"),
		"unknown want":      raw(frame.Proposal, 0, `{"want":9}`),
		"end without start": raw(frame.Data, ringbuf.Continued, "x"),
		"start twice":       slices.Repeat(raw(frame.Data, ringbuf.More, "x"), 2),
		"empty pieces":      raw(frame.Data, ringbuf.More, ""),
		"beyond the window": slices.Repeat(raw(frame.Data, 0, string(Noise()[:frame.MaxBody])), frame.Window/frame.MaxBody),
	} {
		t.Run(name, func(t *testing.T) {
			a, b := Pair(t)
			Check(t, Talk(Bounded(t), a, b, 1))
			inject(a, nonsense)
			if len(nonsense) > frame.Window {
				<-b.Entered(Ended)
			}
			_, err := b.Recv(Bounded(t))
			for err == nil {
				_, err = b.Recv(Bounded(t))
			}
			if !errors.Is(err, ErrProtocol) {
				t.Error(err)
			}
		})
	}
}

func TestCloseOfAStuckLinkCanBeEnded(t *testing.T) {
	// The peer opens the link, and then says no more, as if its process were stopped.
	a, feed := fedLink(streamPolicy())
	feed(framed(frame.Proposal, 0, `{"want":1}`))
	feed(framed(frame.Marker, 0, "{}"))
	Check(t, a.WaitOpen(Bounded(t)))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	err := a.Close(ctx)
	<-a.Entered(Ended)
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}
