package link_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	. "github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/stream"
	. "github.com/xensock/xensock/internal/testkit/linktest"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

// connected returns the two ends of a TCP connection.
func connected(t *testing.T) [2]net.Conn {
	l := Listen()
	defer l.Close()
	conns := [2]net.Conn{Must(net.Dial("tcp", l.Addr().String())), Must(l.Accept())}
	t.Cleanup(func() {
		conns[0].Close()
		conns[1].Close()
	})
	return conns
}

// A linkedStream is a stream, and the link that a test moves under it.
type linkedStream struct {
	*stream.Stream
	link *Link
}

// streams returns the two ends of a stream on the local back end. Both are in the guest self.
func streams(t *testing.T, self grant.Identity) (s [2]linkedStream) {
	for i, conn := range connected(t) {
		backend := Must(grant.OpenLocal())
		cfg := &stream.Config{Config: Config{Backends: Pinned{Fixed: Fixed{backend}}, RingSize: 64 << 10}, Terms: handshake.Terms{Self: self}}
		l := New(cfg.ForLink(), "the peer", i == 1, Hooks{})
		l.Attach(Channel(t, conn), frame.StreamVersion)
		s[i] = linkedStream{stream.New(l, cfg, self.Domain), l}
		t.Cleanup(func() {
			s[i].Abort(errors.New("the test is over"))
			<-s[i].Done()
			backend.Close()
		})
	}
	Check(t, s[0].link.WaitOpen(Bounded(t)), s[1].link.WaitOpen(Bounded(t)))
	return s
}

func TestAPeerCannotTalkItsWayOntoTCP(t *testing.T) {
	for _, cfg := range []stream.Config{{Config: Config{Backends: Fixed{}, RequireShared: true}}, {Config: Config{Backends: Pinned{}}}} {
		l, feed := fedLink(cfg.ForLink())
		feed(framed(frame.Proposal, 0, `{"want":1}`))
		if err := l.WaitOpen(Bounded(t)); !errors.Is(err, ErrNotShared) {
			t.Errorf("%+v: %v", cfg, err)
		}
	}
}

func TestAStreamSurvivesSwitchesInMidRecord(t *testing.T) {
	s, ctx := streams(t, grant.Identity{}), Bounded(t)
	sent, got := Noise()[:6<<20], []byte(nil)
	Check(t, Together(func() error {
		return errors.Join(Second(s[0].Write(sent)), s[0].CloseWrite())
	}, func() error {
		for buffer := make([]byte, 3000); ; {
			n, err := s[1].Read(buffer[:1+rand.N(len(buffer))])
			got = append(got, buffer[:n]...)
			if errors.Is(err, io.EOF) {
				return nil
			} else if err == nil && rand.N(20) == 0 {
				err = s[rand.N(2)].link.Upgrade(ctx)
			}
			if err != nil {
				return err
			}
		}
	}))
	if !bytes.Equal(got, sent) {
		t.Errorf("%d bytes arrived, and not the %d sent", len(got), len(sent))
	}
}

func TestNonsenseEndsAStream(t *testing.T) {
	for name, misbehave := range map[string]func(linkedStream){
		"an empty record": func(s linkedStream) { Check(t, s.link.Send(Bounded(t), &Outgoing{})) },
		"no end":          func(s linkedStream) { Check(t, s.link.Close(Bounded(t))) },
		"an end too far": func(s linkedStream) {
			s.link.Conn().Send(frame.End, frame.Number(1))
			Check(t, s.link.Close(Bounded(t)))
		},
	} {
		s := streams(t, grant.Identity{})
		misbehave(s[0])
		if _, err := s[1].Read(make([]byte, 1)); !errors.Is(err, ErrProtocol) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestADomainStaysProvedOnNewRings(t *testing.T) {
	s := streams(t, grant.Identity{Kind: grant.Xen, Domain: 3})
	for i := range 2 {
		if domain, proved := s[0].Peer(); domain != 3 || !proved {
			t.Errorf("step %d: domain %d, proved: %v", i, domain, proved)
		}
		Check(t, s[0].link.Upgrade(Bounded(t)))
	}
}

func TestAStreamEndsIfItsPeerWithdrawsTheRings(t *testing.T) {
	s := streams(t, grant.Identity{})
	s[0].link.Conn().Send(frame.Proposal, []byte(`{"want":1}`))
	if _, err := s[1].Read(make([]byte, 1)); !errors.Is(err, ErrNotShared) {
		t.Error(err)
	}
}

func TestSwitchesDoNotFillMemory(t *testing.T) {
	s, ctx := streams(t, grant.Identity{}), Bounded(t)
	sent := 0
	for range 600 {
		m := Outgoing{Body: Noise()[sent:][:min(30000, len(Noise())-sent)]}
		if err := s[0].link.TrySend(&m); err != nil && !errors.Is(err, ErrNotReady) {
			t.Fatal(err)
		}
		sent += m.Sent
		Check(t, s[0].link.Upgrade(ctx))
	}
	got := make([]byte, sent)
	Check(t, Second(io.ReadFull(s[1], got)))
	if sent > 2*frame.Window+1<<20 || !bytes.Equal(got, Noise()[:sent]) {
		t.Errorf("%d bytes were taken with nobody reading, or came out wrong", sent)
	}
}
