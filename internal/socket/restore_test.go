package socket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/neighbour"
	"github.com/xensock/xensock/internal/socket/lane"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
)

// An echoing is a connection that carries checked requests and replies until it is stopped.
type echoing struct {
	t       *testing.T
	rounds  atomic.Int64
	stopped atomic.Bool
	result  chan error
}

// startEchoing sends requests of up to the given size, from a stream that never repeats.
func startEchoing(t *testing.T, conns [2]*Conn, longest int) *echoing {
	e := &echoing{t: t, result: make(chan error, 1)}
	random, content := seed.Random(t), rand.NewChaCha8([32]byte{})
	ask := func() error {
		for ; !e.stopped.Load(); e.rounds.Add(1) {
			want := make([]byte, 1+random.IntN(longest))
			_, _ = content.Read(want)
			got := make([]byte, len(want))
			err := Together(func() error { return Second(conns[0].Write(want)) }, func() error { return Second(io.ReadFull(conns[0], got)) })
			if err != nil {
				return err
			}
			if !bytes.Equal(got, want) {
				return errOtherBytes
			}
		}
		return conns[0].CloseWrite()
	}
	answer := func() error { return Second(io.Copy(struct{ io.Writer }{conns[1]}, struct{ io.Reader }{conns[1]})) }
	go func() { e.result <- Together(ask, answer) }()
	return e
}

func (e *echoing) await(rounds int64) {
	e.t.Helper()
	rounds += e.rounds.Load()
	Eventually(e.t, "more replies have come", func() bool { return e.rounds.Load() >= rounds || len(e.result) > 0 })
	if len(e.result) > 0 {
		e.t.Fatal(<-e.result)
	}
}

func (e *echoing) stop() {
	e.t.Helper()
	e.stopped.Store(true)
	Check(e.t, <-e.result)
}

// cutStream ends a link's present stream with a reset, a FIN in one direction, or a close.
func cutStream(random *rand.Rand, l *link) {
	plain, _ := l.wire.out.Load().conn.(plainStream)
	tcp, isTCP := plain.Conn.(*net.TCPConn)
	switch how := random.IntN(3); {
	case isTCP && how == 0:
		_ = tcp.CloseWrite()
		return
	case isTCP && how == 1:
		_ = tcp.SetLinger(0)
	}
	l.wire.cut()
}

func wantLinksLast(t *testing.T, links [2]*link) {
	t.Helper()
	for _, l := range links {
		if l.endCause() != lane.Wanted {
			t.Fatal("the link has ended:", context.Cause(l.ctx))
		}
	}
}

func wantNoTCP(t *testing.T, conns [2]*Conn) {
	t.Helper()
	for _, c := range conns {
		if s := c.Status(); s.TCP != (Traffic{}) || s.Shared.Received == 0 {
			t.Fatalf("on the wrong path: %+v", s)
		}
	}
}

// Joins run all the while. A message that was lost would hang one, and one that came twice would end the link.
func TestALinkSurvivesManyCuts(t *testing.T) {
	onBothStreams(t, func(t *testing.T, apart bool) {
		n := newNetwork(t, apart)
		conns, links := n.joined()
		traffic := startEchoing(t, conns, 1000)
		var cuts atomic.Int32
		cutter := func() error {
			random := seed.Random(t)
			for ; cuts.Load() < 200; cuts.Add(1) {
				l := anyOf(random, links[:]...)
				old := l.wire.out.Load()
				cutStream(random, l)
				if random.IntN(3) == 0 { // this one may strike the reconnection
					cutStream(random, anyOf(random, links[:]...))
				}
				Eventually(t, "there is a new stream", func() bool { return l.wire.out.Load() != old || l.ctx.Err() != nil })
			}
			return nil
		}
		joiner := func() error {
			for cuts.Load() < 200 {
				other := n.connect()
				err := links[0].claim(other[0], claimOptions{})
				if err = errors.Join(err, converse(other, 100), other[0].Close(), other[1].Close()); err != nil {
					return err
				}
			}
			return nil
		}
		Check(t, Together(cutter, joiner))
		// The last cut must have healed, because a half-close ends a link that is broken.
		Check(t, links[0].claim(n.connectPassively()[0], claimOptions{}))
		traffic.await(100)
		traffic.stop()
		wantLinksLast(t, links)
		wantNoTCP(t, conns)
	})
}

func TestALinkSurvivesASilentDrop(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, true)
	conns, links := n.joined()
	traffic := startEchoing(t, conns, 1000)
	old := links[0].wire.out.Load()
	n.drop(links[0].peer.Conn.LocalAddr().(*net.TCPAddr).Port)
	other := n.connect()
	Check(t, links[0].claim(other[0], claimOptions{}))
	if links[0].wire.out.Load() == old {
		t.Fatal("the stream has not been replaced")
	}
	traffic.await(100)
	traffic.stop()
	wantLinksLast(t, links)
	wantNoTCP(t, conns)
}

// Here the kernel never gives the stream up. One reply for each tick would take too long.
func TestLanesCarryOnWhileWakeUpsVanish(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, true)
	conns, links := n.joined()
	for _, l := range links {
		tcp := l.peer.Conn.(*net.TCPConn)
		control(tcp, func(fd int) { Check(t, unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 3600_000)) })
	}
	n.drop(testLinkPort)
	for range 200 {
		Check(t, Together(
			func() error { return Second(io.CopyN(struct{ io.Writer }{conns[1]}, conns[1], 1)) },
			func() error {
				time.Sleep(time.Millisecond) // so that the other end parks
				return errors.Join(Second(conns[0].Write([]byte{1})), Second(conns[0].Read(make([]byte, 1))))
			}))
	}
	wantLinksLast(t, links)
	wantNoTCP(t, conns)
}

func TestConnectionsOutliveABlockedLinkOnTCP(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, true)
	conns, links := n.joined()
	traffic := startEchoing(t, conns, 1000)
	n.drop(testLinkPort)
	links[0].wire.cut()
	traffic.await(100)
	wantNoTCP(t, conns)
	Eventually(t, "bytes go over TCP", func() bool { s := conns[0].Status(); return s.Backend == 0 && s.TCP.Received > 0 })
	traffic.await(100)
	n.firewall()
	before := conns[0].Status().Shared.Received
	Eventually(t, "bytes go through a lane again", func() bool { return conns[0].Status().Shared.Received > before })
	traffic.stop()
}

func TestFixedConnectionsOutliveABlockedLinkInTheirLanes(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, true, 1)
	conns, links := n.joined()
	halfClosed, _ := n.joined()
	traffic := startEchoing(t, conns, 100_000)
	Check(t, halfClosed[0].CloseWrite())
	n.firewall(fmt.Sprint("tcp dport ", testLinkPort, " reject with tcp reset"))
	links[1].wire.cut()
	Eventually(t, "the link is lost", func() bool { return links[0].isLost() && links[1].isLost() })
	traffic.await(10)
	if why := conns[1].Status().Why; !strings.Contains(why, "poll") {
		t.Errorf("the status says %q", why)
	}
	reply := make([]byte, 100_000)
	Check(t, Together(
		func() error { return Second(halfClosed[1].Write(reply)) },
		func() error { return Second(io.ReadFull(halfClosed[0], bytes.Clone(reply))) }))

	n.firewall()
	for _, l := range links {
		Eventually(t, "the old link has no lane left", func() bool { return !l.isBusy() })
	}
	traffic.await(10)
	traffic.stop()
	wantNoTCP(t, conns)
}

func TestANewListenerOnThePortDoesNotGetTheLink(t *testing.T) {
	onBothStreams(t, func(t *testing.T, apart bool) {
		n := newNetwork(t, apart)
		conns, links := n.joined()
		traffic := startEchoing(t, conns, 1000)
		Check(t, n.listener.Close())
		n.listen()
		links[0].wire.cut()
		Eventually(t, "bytes go over TCP", func() bool { return conns[0].Status().TCP.Received > 0 })
		traffic.await(100)
		traffic.stop()
		Eventually(t, "the link's end has a cause", func() bool { return links[0].ctx.Err() != nil })
		if err := context.Cause(links[0].ctx); !IsAny(err, neighbour.ErrWrongKey, syscall.ECONNREFUSED) {
			t.Error("the link has ended with", err)
		}
	})
}

func TestOnlyALinksDialerCanResumeIt(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, false)
	conns, links := n.joined()
	own, user := links[0].credentials, links[1].peer.UID
	first := links[1].wire.out.Load()
	links[0].wire.cut()
	Eventually(t, "the first attempt has succeeded", func() bool { return links[1].wire.out.Load() != first })
	second := links[1].wire.out.Load()
	altered := own.sign(stepResume, 9, 0)
	altered.Received++
	for name, stranger := range map[string]struct {
		user  uint32
		hello resumption
	}{
		"another secret":        {user, credentials{own.Link, "guess"}.sign(stepResume, 9, 0)},
		"another link":          {user, newCredentials().sign(stepResume, 9, 0)},
		"another user":          {user + 1, own.sign(stepResume, 9, 0)},
		"an altered count":      {user, altered},
		"a recorded hello":      {user, own.sign(stepResume, 1, 0)},
		"the acceptor's answer": {user, own.sign(stepResumed, 9, 0)},
	} {
		ends := unixPair()
		Check(t, sendHello(ends[0], stepResume, stranger.hello))
		n.listener.hub.links.serve(&neighbour.Call{Conn: ends[1], SameKernel: true, UID: stranger.user})
		if m := Must(receiveHello(t.Context(), ends[0])); m.Step != stepUnknown {
			t.Errorf("%s is answered with %q", name, m.Step)
		}
	}
	Check(t, links[0].claim(n.connect()[0], claimOptions{}), converse(conns, 100))
	if links[1].wire.out.Load() != second {
		t.Error("a stranger has cut the stream")
	}

	// Nor does a dialer believe an acceptor that lacks the secret.
	ends := unixPair()
	dialer := &link{peer: links[0].peer, credentials: own}
	Check(t, sendHello(ends[1], stepResumed, credentials{own.Link, "guess"}.sign(stepResumed, 1, 0)))
	if _, err := dialer.askToResume(t.Context(), &neighbour.Call{Conn: ends[0], SameKernel: true, UID: user}); !errors.Is(err, errNoSuchLink) {
		t.Error("a false answer gives", err)
	}
}

// The writer's kernel has sent a FIN that its program knows nothing of. TCP would fail the write.
func TestAWriteToALaneFailsOnceItsReaderHasSeenTheEnd(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, false)
	writes := map[string]func(*Conn) error{
		"a short write":    func(c *Conn) error { return Second(c.Write(make([]byte, 1))) },
		"a long write":     func(c *Conn) error { return Second(c.Write(make([]byte, 5000))) },
		"a write in place": func(c *Conn) error { return Second(c.WriteInPlace(1, func([]byte) int { return 1 })) },
	}
	for name, write := range writes {
		for _, before := range []string{"", "unread"} {
			conns, _ := n.joined()
			Check(t, Second(conns[0].Write([]byte(before))))
			conns[0].control(func(fd int) { Check(t, unix.Shutdown(fd, unix.SHUT_WR)) })
			if got := Must(io.ReadAll(conns[1])); string(got) != before {
				t.Fatalf("%q has arrived of %q", got, before)
			}
			if err := write(conns[0]); !errors.Is(err, syscall.EPIPE) {
				t.Errorf("%s after %q gives %v", name, before, err)
			}
		}
	}
}

// The peer only stops reading, so the link's goroutine sees nothing until the sender closes the stream.
func TestTheReasonNamesTheWriteThatHasBrokenALink(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, false)
	c := n.connectPassively()[0]
	ends := unixPair()
	defer ends[1].Close()
	Check(t, ends[1].CloseRead())
	l := startLink(n.dialer, &neighbour.Call{Conn: ends[0], SameKernel: true}, true, newCredentials())
	c.joined(l.claim(c, claimOptions{}))
	if why := c.Status().Why; !strings.Contains(why, "has ended: write: broken pipe") {
		t.Errorf("the status says %q", why)
	}
}

// A busy process may be spinning, with its board disarmed, whenever its peer looks.
func TestAPeerThatSpinsHasAPulse(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	_, links := newNetwork(t, false).joined()
	// These have the same boards, and tick when the test says so.
	var ticked [2]link
	for i, l := range links {
		ticked[i].peer = l.peer
		ticked[i].holders.Store(1)
		ticked[i].news.board.Store(l.news.board.Load())
	}
	spinning, watching := &ticked[0], &ticked[1]
	links[0].BeginPolling()
	spinning.BeginPolling()
	for range 2 * pulseTicks {
		spinning.tickNews()
		watching.tickNews()
		if still := watching.news.stillTicks.Load(); still > 0 {
			t.Fatalf("the peer seems to have missed %d ticks", still)
		}
	}
	Eventually(t, "a peer that does not tick counts as gone", func() bool {
		watching.tickNews()
		return watching.news.stillTicks.Load() >= pulseTicks
	})
}
