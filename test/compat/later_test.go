package compat

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/btl"
	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/stream"
	. "github.com/xensock/xensock/internal/testkit"
)

var (
	onLocal = xensock.Config{Backends: []grant.Kind{grant.Local}}
	// laterRings has dropped the ring of version 1, and laterLinks both versions of the link too.
	laterRings = release{oldest: 1, newest: 7, ringVersions: []int{2, 3}, novel: true}
	laterLinks = release{oldest: 3, newest: 7, ringVersions: []int{2, 3}, novel: true}
)

func onRegion(path string) xensock.Config {
	return xensock.Config{Backends: []grant.Kind{grant.Region}, Region: path}
}

// echo sends n bytes from the peer to the product and back, all in rings.
func echo(t *testing.T, p *peer, conn *stream.Stream, n int) {
	t.Helper()
	data, before := noise(n), conn.Status()
	echoed := start(func() (int, error) {
		buf := make([]byte, n)
		if _, err := io.ReadFull(conn, buf); err != nil {
			return 0, err
		}
		return conn.Write(buf)
	})
	p.writeStream(data)
	if !bytes.Equal(p.readStream(n), data) {
		t.Fatal("other bytes came back")
	}
	Check(t, Second(echoed()))
	want := before
	used := &want.Shared
	used.Sent, used.Received = used.Sent+uint64(n), used.Received+uint64(n)
	Eventually(t, "all bytes are counted on their path", func() bool {
		now := conn.Status()
		return now.Shared == want.Shared && now.TCP == want.TCP
	})
}

func TestALaterReleaseUsesVersion1OfStreams(t *testing.T) {
	for _, via := range []grant.Kind{grant.Local, grant.Region} {
		t.Run(via.String(), func(t *testing.T) {
			eitherWay(t, func(t *testing.T, dials bool) {
				seat, path := formatRegion(t)
				config := onRegion(path)
				if via == grant.Local {
					config = onLocal
					config.Key = []byte("a key")
				}
				p, conn := later.socket(t, config, dials, local{t}, seat)
				echo(t, p, conn, 300<<10)
				// The product asks for larger rings once it has found its own full.
				for conn.Status().RingSize == 16<<10 {
					echo(t, p, conn, 300<<10)
				}
				if s := conn.Status(); s.Via.Kind != via {
					t.Fatal(s)
				}
				p.round(wantRings)
				echo(t, p, conn, 1000)

				p.number(kindEnd, int(conn.Status().Shared.Received))
				p.round(wantClose)
				if rest, err := io.ReadAll(conn); len(rest) > 0 || err != nil {
					t.Errorf("at the end: %d bytes, %v", len(rest), err)
				}
				Check(t, conn.Close())
				Eventually(t, "at most a card is left", func() bool {
					space := Must(grant.InspectRegion(path)).Space
					return space.Total-space.Free <= pageSize
				})
			})
		})
	}
}

func TestStreamsFailWithNoRingsInCommon(t *testing.T) {
	laterRegion := RegionFile(t, 1<<20)
	header := []byte("xensock\x02 and who knows what")
	file := Must(os.OpenFile(laterRegion, os.O_WRONLY, 0))
	Check(t, Second(file.Write(header)), file.Close())
	for name, c := range map[string]struct {
		release
		config   xensock.Config
		backends []backend
		why      string
	}{
		"a later ring":      {laterRings, onLocal, []backend{local{t}}, "no ring version in common: [1] here, [2 3] there (install the same xensock release"},
		"unknown back ends": {later, onLocal, nil, "share neither a kernel nor a region"},
		"a later region":    {later, onRegion(laterRegion), nil, "has format version 2, and this xensock knows only version 1 (upgrade"},
	} {
		t.Run(name, func(t *testing.T) {
			eitherWay(t, func(t *testing.T, dials bool) {
				p, result := c.connect(t, c.config, dials, c.backends...)
				p.meetSocket(c.config, dials)
				p.propose(wantRings)
				err := Second(result())
				expectWords(t, err, c.why)
				if !errors.Is(err, xensock.ErrNotShared) {
					t.Error(err)
				}
			})
		})
	}
	if !bytes.Equal(Must(os.ReadFile(laterRegion)), append(header, make([]byte, 1<<20-len(header))...)) {
		t.Error("the later region was written to")
	}
}

func TestStreamsWithNoVersionInCommon(t *testing.T) {
	const advice = "link versions 3 to 7, and we 1 to 1: upgrade the older xensock"
	p, result := laterLinks.connect(t, onLocal, true)
	p.answerSocket("")
	err := Second(result())
	expectWords(t, err, advice)
	if !errors.Is(err, xensock.ErrRefused) {
		t.Error(err)
	}

	p, _ = laterLinks.connect(t, onLocal, false)
	p.socketHello("dialer", "")
	expectWords(t, p.hear().Refusal, advice)
}

func TestALaterReleaseUsesVersion2OfJobs(t *testing.T) {
	for path, r := range map[btl.Path]release{btl.PathShared: later, btl.PathTCP: laterRings} {
		t.Run(string(path), func(t *testing.T) {
			eitherWay(t, func(t *testing.T, dials bool) {
				seat, file := formatRegion(t)
				j, ctx, data := r.join(t, file, 2, 1), bounded(t), noise(30000)
				var p *peer
				if !dials {
					p = j.call(t, seat)
				}
				echoed := start(func() (btl.Message, error) {
					buf := make([]byte, len(data))
					m, err := j.rank.Recv(ctx, 1, buf)
					return m, errors.Join(err, j.rank.Send(ctx, 1, m.Tag, buf), j.rank.Close(ctx))
				})
				if dials {
					p = j.answer(t, seat)
				}
				p.round(wantRings)
				eager := append(le.AppendUint32(nil, 77), data...)
				p.sendMessage(tagEager, eager)
				if tag, got := p.recvOfJob(); tag != tagEager || !bytes.Equal(got, eager) {
					t.Fatalf("%d bytes came back, with tag %d", len(got), tag)
				} else if tag, _ := p.recvOfJob(); tag != tagBye {
					t.Fatalf("a message with tag %d where the bye was due", tag)
				}
				for !p.closed {
					p.sleep()
				}
				p.sendAck()
				p.awaitLastAck()
				Check(t, Second(echoed()))
				got := j.rank.Peers()[1]
				unused := map[btl.Path]btl.Traffic{btl.PathShared: got.TCP, btl.PathTCP: got.Shared}[path]
				if got.Path != path || got.Host != "elsewhere" || unused != (btl.Traffic{}) {
					t.Errorf("%+v", got)
				}
			})
		})
	}
}

func TestRanksWithNoVersionInCommon(t *testing.T) {
	expectUnreachable := func(t *testing.T, err error, words string) {
		expectWords(t, err, "rank 1 on elsewhere", words)
		if !errors.Is(err, btl.ErrUnreachable) {
			t.Error(err)
		}
	}
	t.Run("of messages", func(t *testing.T) {
		expectUnreachable(t, Second(later.join(t, "", 2, 3).rank.Recv(bounded(t), 1, nil)), "message versions [2 3], and we 1: install the same")
	})
	for name, c := range map[string]struct {
		release
		advice string
	}{
		"of links, with version 1":   {first, "link versions 1 to 1, and we 2 to 2: upgrade the older xensock"},
		"of links, with a later one": {laterLinks, "link versions 3 to 7, and we 2 to 2: upgrade the older xensock"},
	} {
		t.Run(name, func(t *testing.T) {
			j, ctx := c.join(t, "", 1), bounded(t)
			// The other release learns the range when it dials, and can trust it.
			p := j.dial(t)
			p.rankHello()
			h := p.hear()
			p.expect("the acceptor's proof", p.proof(j.secret(), "acceptor"))
			if rest, err := io.ReadAll(p.conn); h.Oldest != 2 || h.Newest != 2 || len(rest) > 0 || err != nil {
				t.Errorf("%+v, and then %q and %v", h, rest, err)
			}

			received := start(func() (btl.Message, error) { return j.rank.Recv(ctx, 1, nil) })
			p = j.on(t, Must(j.listener.Accept()))
			p.hear()
			p.rankHello()
			p.write(p.proof(peerSecret, "acceptor"))
			expectUnreachable(t, Second(received()), c.advice)
		})
	}
}
