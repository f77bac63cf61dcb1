package link

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/ringbuf"
)

// cut ends l's channel as the death of its process would.
func cut(l *Link) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wire.mute = true
	_ = unix.Shutdown(int(l.wire.channel.(polledChannel).socket), unix.SHUT_WR)
}

func TestDeathComesAfterWhatWasSent(t *testing.T) {
	onEveryPath(t, func(t *testing.T, via option, _ Path) {
		a, b := pair(t, via)
		sizes := []int{1, 2, 3000}
		Check(t, sendAll(bounded(t), a, sizes))
		cut(a)
		<-b.done
		Check(t, recvAll(bounded(t), b, sizes))
		_ = expectEnd(t, b, ErrPeerLost)
	})
}

func TestDeathEndsABlockedSend(t *testing.T) {
	onEveryPath(t, func(t *testing.T, via option, _ Path) {
		a, b := pair(t, via)
		Check(t, talk(bounded(t), a, b, 1))
		time.AfterFunc(20*time.Millisecond, func() { cut(b) })
		if err := sendAll(bounded(t), a, []int{MaxMessage}); !errors.Is(err, ErrPeerLost) {
			t.Error(err)
		}
	})
}

// A pausable channel can act like one to a guest that has stopped.
type pausable struct {
	Channel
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
		want    error
	}{
		"idle is not silent":   {timeout, false, context.DeadlineExceeded},
		"a silent guest":       {timeout, true, ErrTimeout},
		"a timeout of 0 waits": {0, true, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var since atomic.Pointer[time.Time]
			a, b := pair(t, local, func(cfg *Config) {
				cfg.PeerTimeout = c.timeout
				cfg.wrapChannel = func(c Channel) Channel { return pausable{c, &since} }
			})
			Check(t, talk(bounded(t), a, b, 1))
			if c.paused {
				since.Store(new(time.Now().Add(-time.Hour)))
				a.tick()
			}
			ctx, cancel := context.WithTimeout(t.Context(), 3*timeout)
			defer cancel()
			if _, err := a.Recv(ctx); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestDamagedRingEndsTheLink(t *testing.T) {
	for name, damage := range map[string]func(ring []byte){
		"length":       func(ring []byte) { ring[2] = 0xff },
		"wiped header": func(ring []byte) { clear(ring) },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := pair(t, local, func(cfg *Config) { cfg.PeerTimeout = 2 * time.Second })
			Check(t, a.Upgrade(bounded(t)), sendAll(bounded(t), a, []int{10}))
			damage(a.rings.out.Data)
			_ = expectEnd(t, b, ringbuf.ErrCorrupt)
			_ = expectEnd(t, a, ErrPeerLost)
		})
	}
}

func TestNonsenseOnTheChannelEndsTheLink(t *testing.T) {
	raw := func(kind frameKind, flags ringbuf.Flags, body string) []byte {
		return append(appendFrameHeader(nil, kind, 0, flags, len(body)), body...)
	}
	for name, nonsense := range map[string][]byte{
		"unknown kind":      raw(99, 0, ""),
		"saved record":      raw(frameSaved, 0, ""),
		"huge frame":        appendFrameHeader(nil, frameData, 0, 0, 1<<31),
		"short credit":      raw(frameCredit, 0, "x"),
		"unearned credit":   raw(frameCredit, 0, "\xff\xff\xff\xff\xff\xff\xff\xff"),
		"step out of turn":  raw(frameMarker, 0, "{}"),
		"bad JSON":          raw(frameProposal, 0, "{"),
		"unknown want":      raw(frameProposal, 0, `{"want":9}`),
		"end without start": raw(frameData, ringbuf.Continued, "x"),
		"start twice":       slices.Repeat(raw(frameData, ringbuf.More, "x"), 2),
		"empty pieces":      raw(frameData, ringbuf.More, ""),
		"beyond the window": slices.Repeat(raw(frameData, 0, string(noise[:maxFrameBody])), window/maxFrameBody),
	} {
		t.Run(name, func(t *testing.T) {
			a, b := pair(t)
			Check(t, talk(bounded(t), a, b, 1))
			a.mu.Lock()
			a.wire.output = append(a.wire.output, nonsense...)
			a.watch()
			a.mu.Unlock()
			if len(nonsense) > window {
				<-b.done
			}
			_, err := b.Recv(bounded(t))
			for err == nil {
				_, err = b.Recv(bounded(t))
			}
			if !errors.Is(err, ErrProtocol) {
				t.Error(err)
			}
		})
	}
}

func TestCloseOfAStuckLinkCanBeEnded(t *testing.T) {
	a, b := pair(t, local)
	Check(t, talk(bounded(t), a, b, 1))
	b.mu.Lock() // as if its process were stopped
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	err := a.Close(ctx)
	<-a.done
	b.mu.Unlock()
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}
