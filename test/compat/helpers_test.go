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
	. "github.com/xensock/xensock/internal/testkit"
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

// connect returns a peer before its handshake, and a wait for the product's end.
func (r release) connect(t *testing.T, config xensock.Config, dials bool, backends ...backend) (*peer, func() (net.Conn, error)) {
	config.HandshakeTimeout = patience
	if dials {
		l, dialer, ctx := listen(t), xensock.Dialer{Config: config}, bounded(t)
		result := start(func() (net.Conn, error) { return dialer.DialContext(ctx, "tcp", l.Addr().String()) })
		return r.on(t, Must(l.Accept()), backends...), result
	}
	l := Must((&xensock.ListenConfig{Config: config}).Listen(bounded(t), "tcp", "127.0.0.1:0"))
	t.Cleanup(func() { l.Close() })
	return r.on(t, Must(net.Dial("tcp", l.Addr().String())), backends...), l.Accept
}

func (p *peer) meetSocket(config xensock.Config, called bool) {
	if called {
		p.answerSocket(string(config.Key))
	} else {
		p.dialSocket(string(config.Key))
	}
}

// socket returns both ends after the first round.
func (r release) socket(t *testing.T, config xensock.Config, dials bool, backends ...backend) (*peer, *xensock.Conn) {
	p, result := r.connect(t, config, dials, backends...)
	p.meetSocket(config, dials)
	p.round(wantRings)
	conn := Must(result())
	t.Cleanup(func() { p.conn.Close(); conn.Close() })
	Check(t, conn.SetDeadline(time.Now().Add(patience)))
	return p, conn.(*xensock.Conn)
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
	t.Cleanup(func() { _ = j.rank.Close(ctx) })
	return j
}

func (j job) dial(t *testing.T, backends ...backend) *peer {
	at := field(j.record, 6)
	return j.on(t, Must(net.DialTCP("tcp", nil, &net.TCPAddr{IP: at[2:], Port: int(be.Uint16(at))})), backends...)
}
