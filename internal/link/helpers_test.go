package link

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/modex"
	"github.com/xensock/xensock/ringbuf"
)

func TestMain(m *testing.M) {
	ParallelByDefault(8)
	m.Run()
}

// An end is a node under test.
type end struct {
	*Node
	warnings chan string
}

type option func(*Config)

// bounded turns a hang into a failure.
func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 40*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func listen() *net.TCPListener {
	return Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
}

func newEnd(t testing.TB, rank uint32, options ...option) end {
	listener := listen()
	e := end{warnings: make(chan string, 10)}
	cfg := Config{
		Self:        modex.Record{Process: modex.Process{Job: 1, Rank: rank}, Guest: modex.ID{1}, Host: fmt.Sprint("vm", rank)},
		Listeners:   []net.Listener{listener},
		RingSize:    64 << 10,
		PeerTimeout: time.Minute,
		Warn:        func(line string) { e.warnings <- line },
	}
	cfg.Self.Addrs = append(cfg.Self.Addrs, listener.Addr().(*net.TCPAddr).AddrPort())
	rand.Read(cfg.Self.Secret[:])
	for _, o := range options {
		o(&cfg)
	}
	e.Node = Must(NewNode(cfg))
	t.Cleanup(func() {
		for _, l := range e.Links() {
			l.Release()
		}
		if err := e.Close(bounded(t)); errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
		for _, backend := range cfg.Backends {
			backend.Close()
		}
	})
	return e
}

func (e end) to(peer end) *Link { return e.Link(peer.cfg.Self) }

// pair returns the two ends of a dormant link.
func pair(t testing.TB, options ...option) (*Link, *Link) {
	a, b := newEnd(t, 0, options...), newEnd(t, 1, options...)
	return a.to(b), b.to(a)
}

func local(cfg *Config) { cfg.Backends = append(cfg.Backends, Must(grant.OpenLocal())) }

func region(path string) option {
	return func(cfg *Config) { cfg.Backends = append(cfg.Backends, Must(grant.OpenRegion(path))) }
}

func ringSize(size int) option { return func(cfg *Config) { cfg.RingSize = size } }

// onEveryPath runs a test over each back end and over TCP.
func onEveryPath(t *testing.T, test func(t *testing.T, via option, path Path)) {
	t.Run("local", func(t *testing.T) { test(t, local, Shared) })
	t.Run("region", func(t *testing.T) { test(t, region(RegionFile(t, 4<<20)), Shared) })
	t.Run("tcp", func(t *testing.T) { test(t, func(*Config) {}, TCP) })
}

// expectPath fails unless all of the links' bytes took the path.
func expectPath(t testing.TB, path Path, links ...*Link) {
	t.Helper()
	for _, l := range links {
		s := l.Status()
		used, unused := s.Shared, s.TCP
		if path == TCP {
			used, unused = unused, used
		}
		if s.Path != path || used == (Traffic{}) || unused != (Traffic{}) {
			t.Errorf("to %s: want all bytes on %v, got %+v", l.peer.Name(), path, s)
		}
	}
}

var noise = func() []byte {
	b := make([]byte, MaxMessage+256)
	rand.Read(b)
	return b
}()

// content is message i of a stream.
func content(i, size int) []byte { return noise[i%251:][:size] }

func sendAll(ctx context.Context, l *Link, sizes []int) error {
	for i, size := range sizes {
		b := content(i, size)
		if err := l.Send(ctx, &Outgoing{Tag: ringbuf.Tag(i), Head: b[:min(i%20, size)], Body: b[min(i%20, size):]}); err != nil {
			return fmt.Errorf("sending message %d: %w", i, err)
		}
	}
	return nil
}

func recvAll(ctx context.Context, l *Link, sizes []int) error {
	defer l.Release()
	for i, size := range sizes {
		m, err := l.Recv(ctx)
		if err != nil {
			return fmt.Errorf("receiving message %d: %w", i, err)
		} else if m.Tag != ringbuf.Tag(i) || !bytes.Equal(m.Payload, content(i, size)) {
			return fmt.Errorf("message %d of %d bytes arrived wrong, with tag %d and %d bytes", i, size, m.Tag, len(m.Payload))
		}
	}
	return nil
}

// talk sends the sizes in both directions at once.
func talk(ctx context.Context, a, b *Link, sizes ...int) error {
	return Together(
		func() error { return sendAll(ctx, a, sizes) }, func() error { return recvAll(ctx, b, sizes) },
		func() error { return sendAll(ctx, b, sizes) }, func() error { return recvAll(ctx, a, sizes) })
}

// expectEnd fails unless the link's next receive gives the cause and the peer's name.
func expectEnd(t testing.TB, l *Link, cause error) error {
	t.Helper()
	_, err := l.Recv(bounded(t))
	if !errors.Is(err, cause) || !bytes.Contains([]byte(err.Error()), []byte(l.peer.Name())) {
		t.Fatalf("got %v; want %q and the peer's name", err, cause)
	}
	return err
}
