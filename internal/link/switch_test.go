package link_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/node"
	. "github.com/xensock/xensock/internal/testkit/linktest"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
)

type mapCounter struct {
	grant.Backend
	maps *atomic.Int64
}

func (c mapCounter) Map(peer grant.Identity, ticket grant.Ticket, size int) (grant.Pages, error) {
	c.maps.Add(1)
	return c.Backend.Map(peer, ticket, size)
}

func TestSwitchesFromBothEndsLoseNothing(t *testing.T) { switchUnderLoad(t, 1000) }

// switchUnderLoad has both ends change the path, until they have taken new rings so many times.
func switchUnderLoad(t *testing.T, switches int64) {
	t.Parallel()
	random := seed.Random(t)
	sizes := make([]int, 60)
	for i := range sizes {
		sizes[i] = random.IntN(1 << random.IntN(14))
	}
	var maps atomic.Int64
	a, b := Pair(t, Region(RegionFile(t, 4<<20)), RingSize(rings.MinSize), func(cfg *Setup) { cfg.Backends[0] = mapCounter{cfg.Backends[0], &maps} })
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	switching, done := context.WithCancel(ctx)
	switcher := func(l *node.Peer) func() error {
		return func() (err error) {
			// Each switch to new rings is a map at each end. Those to TCP come on top.
			for maps.Load() < 2*switches && err == nil {
				time.Sleep(rand.N(300 * time.Microsecond))
				if rand.N(4) == 0 {
					err = l.Withdraw(ctx)
					time.Sleep(rand.N(300 * time.Microsecond))
				}
				err = errors.Join(err, l.Upgrade(ctx))
			}
			return err
		}
	}
	Check(t, Together(
		func() error { defer done(); return Together(switcher(a), switcher(b)) },
		func() (err error) {
			for switching.Err() == nil && err == nil {
				err = Talk(ctx, a, b, sizes...)
			}
			return err
		}))
	sa, sb := a.Status(), b.Status()
	if sa.TCP.Sent == 0 || sa.Shared.Sent == 0 || sa.TCP.Sent != sb.TCP.Received || sa.Shared.Sent != sb.Shared.Received {
		t.Errorf("both paths should have been used, and the counts agree: %+v, %+v", sa, sb)
	}
}

func TestSwitchesUnderC(t *testing.T) {
	t.Parallel()
	// cgo is not allowed in a test, so the program is given the tests' methods by an overlay.
	overlay := filepath.Join(t.TempDir(), "overlay.json")
	Check(t, os.WriteFile(overlay, []byte(`{"Replace": {"export.go": "export_test.go"}}`), 0o600))
	cmd := exec.CommandContext(Bounded(t), "go", "run", "-trimpath", "-overlay", overlay, "./testdata/cport")
	cmd.Stderr = t.Output()
	if out, err := cmd.Output(); err != nil || string(out) != "ok\n" {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestSwitchDoesNotWaitForTheReceiver(t *testing.T) {
	via := Region(RegionFile(t, 1<<20))
	sending, receiving := NewEnd(t, 0, via), NewEnd(t, 1, via)
	a, b := sending.To(receiving), receiving.To(sending)
	backend := sending.Config.Backends[0]
	free := backend.Space().Free
	backlog := fill(t, a, 500)
	Check(t, a.Withdraw(Bounded(t)))
	Eventually(t, "both ends have given up their pages", func() bool { return backend.Space().Free == free })
	if s := a.Status(); s.Path != TCP || !strings.Contains(s.Why, "TCP was chosen") {
		t.Errorf("after Withdraw: %+v", s)
	}
	// Now with the whole of the TCP window unread behind that.
	n := 0
	for a.TrySend(&Outgoing{Body: Noise()[:1000]}) == nil {
		n++
	}
	Check(t, a.Upgrade(Bounded(t)))
	if s := a.Status(); s.Path != Shared || n == 0 {
		t.Errorf("after %d messages and Upgrade: %+v", n, s)
	}
	Check(t, RecvAll(Bounded(t), b, backlog))
}

func TestSwitchWaitsForAPayloadInUse(t *testing.T) {
	a, b := Pair(t, Local)
	Check(t, SendAll(Bounded(t), a, []int{100}))
	m := Must(b.Recv(Bounded(t)))
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := b.Withdraw(brief); !errors.Is(err, context.DeadlineExceeded) || string(m.Payload) != string(Content(0, 100)) {
		t.Fatalf("Withdraw under a payload in the ring: %v", err)
	}
	b.Release()
	Check(t, b.Withdraw(Bounded(t)))
}

func TestOnlyABusyRingGrows(t *testing.T) {
	a, b := Pair(t, Local, RingSize(256<<10))
	Check(t, Talk(Bounded(t), a, b, 1))
	if size := a.Status().RingSize; size != rings.FirstSize {
		t.Errorf("a new ring has %d bytes", size)
	}
	sizes := []int{1 << 20}
	Check(t, Together(func() error { return SendAll(Bounded(t), a, sizes) }, func() error { return RecvAll(Bounded(t), b, sizes) }))
	Eventually(t, "the ring has grown", func() bool { return a.Status().RingSize == 256<<10 })
	if size := b.Status().RingSize; size != rings.FirstSize {
		t.Errorf("the idle direction's ring has %d bytes", size)
	}
	ExpectPath(t, Shared, a, b)
}

func TestGrowthLeavesHalfTheRegion(t *testing.T) {
	a, b := Pair(t, Region(RegionFile(t, 1<<20)), RingSize(1<<20))
	Eventually(t, "the ring has grown", func() bool {
		Check(t, Talk(Bounded(t), a, b, 1<<20))
		return a.Status().RingSize > rings.FirstSize
	})
	if size := a.Status().RingSize; size > 256<<10 {
		t.Errorf("a ring of %d bytes in a region of 1 MiB", size)
	}
	ExpectPath(t, Shared, a, b)
}

// A round replaces both rings, so for a moment the peer's large one is there twice.
func TestARingGrowsAfterItsPeersHas(t *testing.T) {
	a, b := Pair(t, Region(RegionFile(t, 1<<20)), RingSize(1<<20))
	sizes := []int{1 << 20}
	for _, ends := range [][2]*node.Peer{{b, a}, {a, b}} {
		from, to := ends[0], ends[1]
		Eventually(t, "the ring has grown", func() bool {
			ctx := Bounded(t)
			Check(t, Together(func() error { return SendAll(ctx, from, sizes) }, func() error { return RecvAll(ctx, to, sizes) }))
			return from.Status().RingSize > rings.FirstSize
		})
	}
	if first, second := b.Status().RingSize, a.Status().RingSize; first != 256<<10 || second != 128<<10 {
		t.Errorf("rings of %d and %d bytes, which are not the largest that leave half of 1 MiB", first, second)
	}
}

// hog takes all of a region but the given number of pages.
func hog(t *testing.T, path string, leave int64) {
	backend := Must(grant.OpenRegion(path))
	t.Cleanup(func() { backend.Close() })
	_, _, err := backend.Offer(backend.Identity(), int(backend.Space().Free-leave*grant.PageSize))
	Check(t, err)
}

func TestFullRegionGivesSmallerRings(t *testing.T) {
	path := RegionFile(t, 1<<20)
	hog(t, path, 7)
	a, b := Pair(t, Region(path))
	Check(t, Talk(Bounded(t), a, b, 1, 100_000))
	ExpectPath(t, Shared, a, b)
	if size := min(a.Status().RingSize, b.Status().RingSize); size >= rings.FirstSize {
		t.Errorf("the smaller ring has %d bytes", size)
	}
}

func TestFallbackSaysWhyOnce(t *testing.T) {
	lacks := func(cfg *Setup) { cfg.Unavailable = "the device is missing" }
	for name, setUp := range map[string]func(*testing.T) (a, b Option, why string, warnings int){
		"full region": func(t *testing.T) (Option, Option, string, int) {
			path := RegionFile(t, 1<<20)
			hog(t, path, 1)
			return Region(path), Region(path), grant.ErrNoSpace.Error(), 1
		},
		"one end lacks the region": func(t *testing.T) (Option, Option, string, int) {
			return Region(RegionFile(t, 1<<20)), lacks, "the device is missing", 1
		},
		"both ends lack it": func(*testing.T) (Option, Option, string, int) { return lacks, lacks, "the device is missing", 1 },
		"two hosts": func(t *testing.T) (Option, Option, string, int) {
			return Region(RegionFile(t, 1<<20)), Region(RegionFile(t, 1<<20)), "neither a kernel nor a region", 0
		},
		"a copy of the region on another host": func(t *testing.T) (Option, Option, string, int) {
			original, clone := RegionFile(t, 1<<20), RegionFile(t, 1<<20)
			Check(t, Must(grant.OpenRegion(original)).Close())
			Check(t, os.WriteFile(clone, Must(os.ReadFile(original)), 0o600))
			return Region(original), Region(clone), "the peer's", 1
		},
	} {
		t.Run(name, func(t *testing.T) {
			viaA, viaB, why, warnings := setUp(t)
			a, b := NewEnd(t, 0, viaA), NewEnd(t, 1, viaB)
			Check(t, Talk(Bounded(t), a.To(b), b.To(a), 1, 100_000))
			ExpectPath(t, TCP, a.To(b), b.To(a))
			for _, s := range []Status{a.To(b).Status(), b.To(a).Status()} {
				if !strings.Contains(s.Why, why) {
					t.Errorf("reason %q lacks %q", s.Why, why)
				}
			}
			if n := len(a.Warnings) + len(b.Warnings); n != warnings {
				t.Errorf("%d warnings, want %d", n, warnings)
			}
		})
	}
}

// A faultyBackend maps other pages than those offered, as a peer's ticket can
// name on another host.
type faultyBackend struct{ grant.Backend }

func (f faultyBackend) Map(peer grant.Identity, _ grant.Ticket, size int) (grant.Pages, error) {
	pages, _, err := f.Offer(peer, size)
	return pages, err
}

func TestWrongPagesLeadToTheNextBackend(t *testing.T) {
	path := RegionFile(t, 1<<20)
	a := NewEnd(t, 0, Local, func(cfg *Setup) { cfg.Backends[0] = faultyBackend{cfg.Backends[0]} }, Region(path))
	b := NewEnd(t, 1, Local, Region(path))
	Check(t, Talk(Bounded(t), a.To(b), b.To(a), 1))
	ExpectPath(t, Shared, a.To(b), b.To(a))
	if why := b.To(a).Status().Why; !strings.Contains(why, "region") {
		t.Errorf("reason: %s", why)
	}
}

func TestRequireSharedFailsBothEnds(t *testing.T) {
	a, b := NewEnd(t, 0, Local), NewEnd(t, 1, func(cfg *Setup) { cfg.RequireShared = true })
	if err := SendAll(Bounded(t), a.To(b), []int{1}); !errors.Is(err, ErrNotShared) {
		t.Errorf("send: %v", err)
	}
	_ = ExpectEnd(t, b.To(a), ErrNotShared)
}

func TestOnlyAFewRingsGrowLarge(t *testing.T) {
	var rank uint32
	grown := func(t *testing.T, busy End, via Option) int {
		rank++
		other := NewEnd(t, rank, via)
		a, b := busy.To(other), other.To(busy)
		t.Cleanup(func() { Check(t, a.Close(Bounded(t))) })
		Eventually(t, "the ring has grown", func() bool {
			sizes := []int{100_000}
			Check(t, Together(func() error { return SendAll(Bounded(t), a, sizes) }, func() error { return RecvAll(Bounded(t), b, sizes) }))
			return a.Status().RingSize > rings.FirstSize
		})
		return a.Status().RingSize
	}
	expect := func(t *testing.T, busy End, via Option, want int) {
		t.Helper()
		if size := grown(t, busy, via); size != want {
			t.Errorf("a ring of %d bytes, want %d", size, want)
		}
	}
	t.Run("a quarter of the region", func(t *testing.T) {
		via := Region(RegionFile(t, 4<<20))
		expect(t, NewEnd(t, 0, via, RingSize(1<<20)), via, 512<<10)
	})
	busy := NewEnd(t, 0, Local, RingSize(1<<20))
	t.Run("the first links", func(t *testing.T) {
		for range rings.MaxLarge {
			expect(t, busy, Local, 1<<20)
		}
		expect(t, busy, Local, rings.LargeSize)
	})
	t.Run("and others once those have ended", func(t *testing.T) { expect(t, busy, Local, 1<<20) })
}

// The peer would take the data for a breach of the protocol, and blame the wrong cause.
func TestNoDataFollowsAWithheldMarker(t *testing.T) {
	l, feed := idleLink()
	feed(framed(frame.Marker, 0, "{}"))
	l.Fail(ErrPeerLost)
	Check(t, l.MoveToTCP())
	if m := (Outgoing{Body: []byte("early")}); !errors.Is(l.TrySend(&m), ErrNotReady) || m.Sent > 0 {
		t.Errorf("%d bytes were sent", m.Sent)
	}
	if s := l.Status(); s.Path != TCP {
		t.Errorf("the peer's data may come on TCP, but the status is %+v", s)
	}
}

func TestOtherRingVersionsLeadToTCP(t *testing.T) {
	l, feed := fedLink(streamPolicy())
	defer l.Fail(ErrClosed)
	feed(framed(frame.Proposal, 0, `{"ring_versions":[2]}`))
	feed(framed(frame.Marker, 0, "{}"))
	Check(t, l.WaitOpen(Bounded(t)))
	if s := l.Status(); s.Path != TCP || !strings.Contains(s.Why, "[1] here, [2] there") {
		t.Errorf("%+v", s)
	}
}
