// Package linktest makes nodes and checked traffic, for the tests of links.
package linktest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/modex"
	"github.com/xensock/xensock/ringbuf"
)

// Fixed are back ends that never change, which lets a test wrap them in faults. They are
// in order of kind.
type Fixed []grant.Backend

func (f Fixed) Acquire() *pool.Ref                { return &pool.Ref{Set: pool.Set{List: f}} }
func (Fixed) Generation() uint64                  { return 0 }
func (Fixed) Pinned() bool                        { return false }
func (Fixed) Join(pool.Subscriber) (leave func()) { return func() {} }

// A Setup describes an End. Its Backends are used if the Config has none.
type Setup struct {
	node.Config
	Backends Fixed
}

// An Option changes a Setup.
type Option func(*Setup)

// An End is a node under test.
type End struct {
	*node.Node
	Config   *Setup
	Warnings chan string
}

// Bounded turns a hang into a failure.
func Bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 40*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func Listen() *net.TCPListener {
	return testkit.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
}

func NewEnd(t testing.TB, rank uint32, options ...Option) End {
	listener := Listen()
	cfg := new(Setup)
	e := End{Config: cfg, Warnings: make(chan string, 10)}
	cfg.Self = modex.Record{Process: modex.Process{Job: 1, Rank: rank}, Guest: modex.ID{1}, Host: fmt.Sprint("vm", rank)}
	cfg.Listeners = []net.Listener{listener}
	cfg.Polled = true
	cfg.RingSize = 64 << 10
	cfg.PeerTimeout = time.Minute
	cfg.Warn = func(line string) { e.Warnings <- line }
	cfg.Self.Addrs = append(cfg.Self.Addrs, listener.Addr().(*net.TCPAddr).AddrPort())
	rand.Read(cfg.Self.Secret[:])
	for _, o := range options {
		o(cfg)
	}
	if cfg.Config.Backends == nil {
		cfg.Config.Backends = cfg.Backends
	}
	e.Node = testkit.Must(node.New(cfg.Config))
	t.Cleanup(func() {
		for _, l := range e.Peers() {
			l.Release()
		}
		if err := e.Close(Bounded(t)); errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
		for _, backend := range cfg.Backends {
			backend.Close()
		}
	})
	return e
}

// To returns this end's link to another.
func (e End) To(peer End) *node.Peer { return e.Peer(peer.Config.Self) }

// Pair returns the two ends of a dormant link.
func Pair(t testing.TB, options ...Option) (*node.Peer, *node.Peer) {
	a, b := NewEnd(t, 0, options...), NewEnd(t, 1, options...)
	return a.To(b), b.To(a)
}

func Local(cfg *Setup) { cfg.Backends = append(cfg.Backends, testkit.Must(grant.OpenLocal())) }

func Region(path string) Option {
	return func(cfg *Setup) { cfg.Backends = append(cfg.Backends, testkit.Must(grant.OpenRegion(path))) }
}

func RingSize(size int) Option { return func(cfg *Setup) { cfg.RingSize = size } }

// OnEveryPath runs a test over each back end and over TCP.
func OnEveryPath(t *testing.T, test func(t *testing.T, via Option, path link.Path)) {
	t.Run("local", func(t *testing.T) { test(t, Local, link.Shared) })
	t.Run("region", func(t *testing.T) { test(t, Region(testkit.RegionFile(t, 4<<20)), link.Shared) })
	t.Run("tcp", func(t *testing.T) { test(t, func(*Setup) {}, link.TCP) })
}

// ExpectPath fails unless all of the links' bytes took the path.
func ExpectPath(t testing.TB, path link.Path, links ...*node.Peer) {
	t.Helper()
	for _, l := range links {
		s := l.Status()
		used, unused := s.Shared, s.TCP
		if path == link.TCP {
			used, unused = unused, used
		}
		if s.Path != path || used == (link.Traffic{}) || unused != (link.Traffic{}) {
			t.Errorf("to %s: want all bytes on %v, got %+v", l.Record.Name(), path, s)
		}
	}
}

// Noise returns random bytes, enough for the longest message.
var Noise = sync.OnceValue(func() []byte {
	b := make([]byte, link.MaxMessage+256)
	rand.Read(b)
	return b
})

// Content is message i of a stream.
func Content(i, size int) []byte { return Noise()[i%251:][:size] }

func SendAll(ctx context.Context, l *node.Peer, sizes []int) error {
	for i, size := range sizes {
		b := Content(i, size)
		if err := l.Send(ctx, &link.Outgoing{Tag: ringbuf.Tag(i), Head: b[:min(i%20, size)], Body: b[min(i%20, size):]}); err != nil {
			return fmt.Errorf("sending message %d: %w", i, err)
		}
	}
	return nil
}

func RecvAll(ctx context.Context, l *node.Peer, sizes []int) error {
	defer l.Release()
	for i, size := range sizes {
		m, err := l.Recv(ctx)
		if err != nil {
			return fmt.Errorf("receiving message %d: %w", i, err)
		} else if m.Tag != ringbuf.Tag(i) || !bytes.Equal(m.Payload, Content(i, size)) {
			return fmt.Errorf("message %d of %d bytes arrived wrong, with tag %d and %d bytes", i, size, m.Tag, len(m.Payload))
		}
	}
	return nil
}

// Talk sends the sizes in both directions at once.
func Talk(ctx context.Context, a, b *node.Peer, sizes ...int) error {
	return testkit.Together(
		func() error { return SendAll(ctx, a, sizes) }, func() error { return RecvAll(ctx, b, sizes) },
		func() error { return SendAll(ctx, b, sizes) }, func() error { return RecvAll(ctx, a, sizes) })
}

// ExpectEnd fails unless the link's next receive gives the cause and the peer's name.
func ExpectEnd(t testing.TB, l *node.Peer, cause error) error {
	t.Helper()
	_, err := l.Recv(Bounded(t))
	if !errors.Is(err, cause) || !bytes.Contains([]byte(err.Error()), []byte(l.Record.Name())) {
		t.Fatalf("got %v; want %q and the peer's name", err, cause)
	}
	return err
}
