package compat

import (
	"context"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/btl"
	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/stream"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/linktest"
)

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

// start runs the product's side of something, and returns a wait for its result.
func start[T any](do func() (T, error)) func() (T, error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = do()
		done <- err
	}()
	return func() (T, error) {
		err := <-done
		return result, err
	}
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

func listen(t *testing.T) *net.TCPListener {
	l := Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	t.Cleanup(func() { l.Close() })
	Check(t, l.SetDeadline(time.Now().Add(patience)))
	return l
}

func expectWords(t *testing.T, got any, words ...string) {
	t.Helper()
	text, _ := got.(string)
	if err, ok := got.(error); ok {
		text = err.Error()
	}
	for _, w := range words {
		if !strings.Contains(text, w) {
			t.Errorf("no %q in: %v", w, got)
		}
	}
}

// eitherWay runs a test with the product as the dialer, and as the other end.
func eitherWay(t *testing.T, test func(t *testing.T, dials bool)) {
	t.Run("dials", func(t *testing.T) { test(t, true) })
	t.Run("answers", func(t *testing.T) { test(t, false) })
}

// connect returns a peer before its handshake, and a wait for the product's end. That is a
// stream as the vm network makes it, but on a TCP connection, which the peer can speak.
func (r release) connect(t *testing.T, config xensock.Config, dials bool, backends ...backend) (*peer, func() (*stream.Stream, error)) {
	l := listen(t)
	own := Must(net.Dial("tcp", l.Addr().String()))
	t.Cleanup(func() { own.Close() })
	view := thePool.View(pool.Options{Kinds: config.Backends, Region: config.Region, Share: config.RegionShare, ByDomain: true, KeepSlow: true})
	set := view.Acquire()
	defer set.Close()
	cfg := &stream.Config{
		Config:  link.Config{Backends: view, RingSize: xensock.DefaultRingSize, PeerTimeout: config.PeerTimeout, RequireShared: true},
		Terms:   handshake.Terms{Self: set.Self(), Domains: config.Domains, Key: config.Key},
		Release: view.Close,
	}
	raw := stream.RawConn{Name: "the peer", Conn: own, Domain: grant.NoDomain, Channel: func(context.Context) (control.Channel, error) {
		return linktest.Channel(t, own), nil
	}}
	ctx := bounded(t)
	return r.on(t, Must(l.Accept()), backends...), start(func() (*stream.Stream, error) {
		if dials {
			return raw.Dial(ctx, cfg)
		}
		return raw.Accept(ctx, cfg, nil)
	})
}

var thePool = pool.New("")

// connectTCP is connect for a socket on the tcp network.
func (r release) connectTCP(t *testing.T, config xensock.Config, dials bool) (*peer, func() (net.Conn, error)) {
	config.HandshakeTimeout = patience
	if dials {
		l, dialer, ctx := listen(t), xensock.Dialer{Config: config}, bounded(t)
		result := start(func() (net.Conn, error) { return dialer.DialContext(ctx, "tcp", l.Addr().String()) })
		return r.on(t, Must(l.Accept())), result
	}
	l := Must((&xensock.ListenConfig{Config: config}).Listen(bounded(t), "tcp", "127.0.0.1:0"))
	t.Cleanup(func() { l.Close() })
	return r.on(t, Must(net.Dial("tcp", l.Addr().String()))), l.Accept
}

func (p *peer) meetSocket(config xensock.Config, called bool) {
	if called {
		p.answerSocket(string(config.Key))
	} else {
		p.dialSocket(string(config.Key))
	}
}

// socket returns both ends after the first round.
func (r release) socket(t *testing.T, config xensock.Config, dials bool, backends ...backend) (*peer, *stream.Stream) {
	p, result := r.connect(t, config, dials, backends...)
	p.meetSocket(config, dials)
	p.round(wantRings)
	conn := Must(result())
	t.Cleanup(func() { conn.Abort(net.ErrClosed); <-conn.Done() })
	Check(t, conn.SetReadDeadline(time.Now().Add(patience)), conn.SetWriteDeadline(time.Now().Add(patience)))
	return p, conn
}

// A job has the product as rank 0, and a peer as rank 1.
type job struct {
	release
	rank     *btl.Rank
	record   []byte // the product's
	listener net.Listener
}

var peerSecret = [32]byte{1, 2, 3}

// join makes a job. Without a region's path, the product uses no shared memory.
func (r release) join(t *testing.T, region string, versions ...int) job {
	j, venue, own, ctx := job{release: r}, listen(t), listen(t), bounded(t)
	mca := btl.MCA{"btl": "xensock,self", btl.Prefix + "if_include": "127.0.0.1", btl.Prefix + "backends": "none"}
	if region != "" {
		mca[btl.Prefix+"backends"], mca[btl.Prefix+"region"] = "region", region
	}
	joined := start(func() (*btl.Rank, error) {
		return btl.Join(ctx, btl.Config{Size: 2, Listener: venue, Key: "key", MCA: mca, Log: t.Output()})
	})
	j.record = r.attend(t, venue.Addr().String(), "key", r.addressRecord(peerSecret, own.Addr().(*net.TCPAddr)), versions)
	j.rank, j.listener = Must(joined()), own
	t.Cleanup(func() {
		own.Close() // or the product would wait for the peer to take its call
		_ = j.rank.Close(ctx)
	})
	return j
}

func (j job) dial(t *testing.T, backends ...backend) *peer {
	at := field(j.record, 6)
	return j.on(t, Must(net.DialTCP("tcp", nil, &net.TCPAddr{IP: at[2:], Port: int(be.Uint16(at))})), backends...)
}

func (j job) secret() [32]byte { return [32]byte(field(j.record, 3)) }

// call and answer return a peer whose link has its first connection.
func (j job) call(t *testing.T, backends ...backend) *peer {
	p := j.dial(t, backends...)
	p.dialRank(j.secret(), peerSecret, j.listener.Addr())
	p.arbitrate()
	return p
}

func (j job) answer(t *testing.T, backends ...backend) *peer {
	p := j.on(t, Must(j.listener.Accept()), backends...)
	p.answerRank(j.secret())
	p.arbitrate()
	return p
}
