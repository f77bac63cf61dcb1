package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/ringbuf"
)

// streams returns what the two handshakes gave, the dialer's first.
func streams(t *testing.T, dialer, listener StreamConfig, options ...option) (s [2]*Stream, err error) {
	l := listen()
	defer l.Close()
	conns := [2]net.Conn{Must(net.Dial("tcp", l.Addr().String())), Must(l.Accept())}
	var meetings [2]Meeting
	for i, cfg := range []*StreamConfig{&dialer, &listener} {
		released := make(chan struct{})
		cfg.RingSize, cfg.Release = 64<<10, func() { close(released) }
		for _, o := range options {
			o(&cfg.Config)
		}
		meetings[i] = Meeting{Name: "the peer", Conn: conns[i], Domain: grant.NoDomain, Channel: func(context.Context) (Channel, error) { return NewTCPChannel(conns[i]) }}
		t.Cleanup(func() {
			if s[i] != nil {
				s[i].Abort(errors.New("the test is over"))
			}
			<-released
			conns[i].Close()
			for _, backend := range cfg.Backends {
				backend.Close()
			}
		})
	}
	ctx := bounded(t)
	return s, Together(
		func() (err error) { s[0], err = meetings[0].Dial(ctx, &dialer); return err },
		func() (err error) { s[1], err = meetings[1].Answer(ctx, &listener, nil); return err })
}

func TestAStreamSurvivesSwitchesInMidRecord(t *testing.T) {
	s, ctx := Must(streams(t, StreamConfig{}, StreamConfig{}, local)), bounded(t)
	sent, got := noise[:6<<20], []byte(nil)
	Check(t, Together(func() error {
		return errors.Join(Second(s[0].Write(sent)), s[0].CloseWrite())
	}, func() error {
		for buffer := make([]byte, 3000); ; {
			n, err := s[1].Read(buffer[:1+rand.N(len(buffer))])
			got = append(got, buffer[:n]...)
			if errors.Is(err, io.EOF) {
				return nil
			} else if err == nil && rand.N(20) == 0 {
				err = []func(*Link, context.Context) error{(*Link).Withdraw, (*Link).Upgrade}[rand.N(2)](s[rand.N(2)].link, ctx)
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
	for name, misbehave := range map[string]func(*Stream){
		"an empty record": func(s *Stream) { Check(t, s.link.Send(bounded(t), &Outgoing{})) },
		"no end":          func(s *Stream) { Check(t, s.link.Close(bounded(t))) },
		"an end too far":  func(s *Stream) { s.out.total = 1; Check(t, s.Close()) },
	} {
		s := Must(streams(t, StreamConfig{}, StreamConfig{}, local))
		misbehave(s[0])
		if _, err := s[1].Read(make([]byte, 1)); !errors.Is(err, ErrProtocol) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// A counter counts a back end's offers.
type counter struct {
	grant.Backend
	offers *int
}

func (c counter) Offer(peer grant.Identity, size int) (grant.Pages, grant.Ticket, error) {
	*c.offers++
	return c.Backend.Offer(peer, size)
}

func TestAFalseDomainGetsNoPages(t *testing.T) {
	path, offers := RegionFile(t, 1<<20), 0
	honest := Must(grant.OpenRegion(path))
	liar := StreamConfig{Config: Config{Backends: []grant.Backend{Must(grant.OpenRegion(path))}}, Self: grant.Identity{Kind: grant.Region, Domain: 7}}
	picky := StreamConfig{Config: Config{Backends: []grant.Backend{counter{honest, &offers}}}, Self: honest.Identity(), Domains: []grant.DomainID{7}}
	if _, err := streams(t, liar, picky); !errors.Is(err, ErrNotShared) || !strings.Contains(err.Error(), "domain 1 is not among") || offers != 0 {
		t.Errorf("%d offers, and %v", offers, err)
	}
}

func TestAPeerCannotTalkItsWayOntoTCP(t *testing.T) {
	for _, cfg := range []StreamConfig{{Config: Config{RequireShared: true}}, {Domains: []grant.DomainID{7}}} {
		l := newLink(cfg.forLink(), ofStream, "the peer", true)
		if err := l.round(&frame{frameProposal, ringbuf.Record{Payload: encode(proposal{Want: wantTCP})}}); !errors.Is(err, ErrNotShared) {
			t.Errorf("%+v: %v", cfg, err)
		}
	}
}

func TestADomainIsProvedOnlyForOnePath(t *testing.T) {
	xen := StreamConfig{Self: grant.Identity{Kind: grant.Xen, Domain: 3}}
	s := Must(streams(t, xen, xen, local))
	for i, want := range []bool{true, true, false, false} {
		if domain, proved := s[0].Peer(); domain != 3 || proved != want {
			t.Errorf("step %d: domain %d, proved: %v", i, domain, proved)
		}
		Check(t, []func(context.Context) error{s[0].link.Upgrade, s[0].link.Withdraw}[i%2](bounded(t)))
	}
}

func TestSwitchesDoNotFillMemory(t *testing.T) {
	s, ctx := Must(streams(t, StreamConfig{}, StreamConfig{}, local)), bounded(t)
	sent := 0
	for range 600 {
		m := Outgoing{Body: noise[sent:][:min(30000, len(noise)-sent)]}
		if err := s[0].link.TrySend(&m); err != nil && !errors.Is(err, ErrNotReady) {
			t.Fatal(err)
		}
		sent += m.Sent
		Check(t, s[0].link.Upgrade(ctx))
	}
	got := make([]byte, sent)
	Check(t, Second(io.ReadFull(s[1], got)))
	if sent > 2*window+1<<20 || !bytes.Equal(got, noise[:sent]) {
		t.Errorf("%d bytes were taken with nobody reading, or came out wrong", sent)
	}
}

func TestAnOfferThatIsNeverHandedOver(t *testing.T) {
	backend := Must(grant.OpenLocal())
	defer backend.Close()
	ticket := grant.Ticket(noise[:32])
	silent := Must(net.Listen("unix", fmt.Sprintf("@xensock-%x", ticket[:16])))
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	r := rings{backend: backend, via: backend.Identity()}
	if _, err := r.mapOffer(ctx, offer{Size: MinRingSize, Ticket: ticket}); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}
