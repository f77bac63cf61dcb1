package btl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	. "github.com/xensock/xensock/internal/testkit"
)

// expect fails unless err is the cause, if one is given, and has all the texts.
func expect(t testing.TB, err, cause error, texts ...string) {
	t.Helper()
	if err == nil || cause != nil && !errors.Is(err, cause) {
		t.Fatalf("got %v, want %v %q", err, cause, texts)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("%q lacks %q", err, text)
		}
	}
}

func within(t testing.TB, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	t.Cleanup(cancel)
	return ctx
}

// bounded turns a hang into a failure.
func bounded(t testing.TB) context.Context { return within(t, 40*time.Second) }

// mca reads "name=value;name=value", without prefixes, and keeps to loopback.
func mca(text string) MCA {
	m := MCA{Prefix + "if_include": "lo"}
	for name, value := range values(text) {
		if name == "btl" {
			m[name] = value
		} else if name != "" {
			m[Prefix+name] = value
		}
	}
	return m
}

// configs describes a job with one rank for each text of settings.
func configs(settings ...string) (all []Config) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	for rank, text := range settings {
		all = append(all, Config{MCA: mca(text), Rank: rank, Size: len(settings), Rendezvous: listener.Addr().String(), Key: "test"})
	}
	all[0].Listener = listener
	return all
}

func joinAll(t testing.TB, all ...Config) []*Rank {
	t.Helper()
	ranks := make([]*Rank, len(all))
	var steps []func() error
	for i, cfg := range all {
		steps = append(steps, func() (err error) {
			ranks[i], err = Join(bounded(t), cfg)
			return err
		})
	}
	t.Cleanup(func() {
		ctx := bounded(t)
		var closing sync.WaitGroup
		for _, r := range ranks {
			if r != nil {
				closing.Go(func() { _ = r.Close(ctx) })
			}
		}
		closing.Wait()
		if ctx.Err() != nil {
			t.Error("Close hangs")
		}
	})
	Check(t, Together(steps...))
	return ranks
}

func pair(t testing.TB, settings string) (*Rank, *Rank) {
	ranks := joinAll(t, configs(settings, settings)...)
	return ranks[0], ranks[1]
}

func newRegion(t testing.TB) string {
	region := filepath.Join(t.TempDir(), "region")
	Must(grant.CreateRegion(region, 4<<20, 0o600))
	return region
}

func onEveryPath(t *testing.T, test func(t *testing.T, settings string, path Path)) {
	t.Run("local", func(t *testing.T) { test(t, "backends=local", PathShared) })
	t.Run("region", func(t *testing.T) { test(t, "backends=region;region="+newRegion(t), PathShared) })
	t.Run("tcp", func(t *testing.T) { test(t, "btl=tcp,self", PathTCP) })
}

// expectPath fails unless all of a rank's bytes to a peer took the path.
func expectPath(t testing.TB, r *Rank, peer int, path Path) {
	t.Helper()
	p := r.Peers()[peer]
	for way, traffic := range map[Path]Traffic{PathShared: p.Shared, PathTCP: p.TCP, PathSelf: p.Self} {
		if p.Path != path || (traffic != Traffic{}) != (way == path) {
			t.Fatalf("want all bytes on %s, got %+v", path, p)
		}
	}
}

var noise = sync.OnceValue(func() []byte {
	b := make([]byte, link.MaxMessage+1<<20)
	Must(rand.NewChaCha8([32]byte{}).Read(b)) // the same in child processes
	return b
})

// content is message i of a stream.
func content(i, size int) []byte { return noise()[i%251:][:size] }

func sendAll(ctx context.Context, r *Rank, to int, sizes ...int) error {
	for i, size := range sizes {
		if err := r.Send(ctx, to, Tag(i), content(i, size)); err != nil {
			return fmt.Errorf("sending message %d: %w", i, err)
		}
	}
	return nil
}

func recvAll(ctx context.Context, r *Rank, from int, sizes ...int) error {
	var buf []byte
	for i, size := range sizes {
		if size > len(buf) {
			buf = make([]byte, size)
		}
		m, err := r.Recv(ctx, from, buf)
		if err != nil {
			return fmt.Errorf("receiving message %d: %w", i, err)
		} else if m.Tag != Tag(i) || from != Any && m.From != from || !bytes.Equal(buf[:m.Size], content(i, size)) {
			return fmt.Errorf("message %d of %d bytes arrived wrong, as %+v", i, size, m)
		}
	}
	return nil
}

// talk sends the sizes in both directions at once.
func talk(ctx context.Context, a, b *Rank, sizes ...int) error {
	return Together(
		func() error { return sendAll(ctx, a, b.Rank(), sizes...) }, func() error { return recvAll(ctx, b, a.Rank(), sizes...) },
		func() error { return sendAll(ctx, b, a.Rank(), sizes...) }, func() error { return recvAll(ctx, a, b.Rank(), sizes...) })
}
