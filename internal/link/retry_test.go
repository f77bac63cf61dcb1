package link_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/shm/pool"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/linktest"
)

// A shortBackend fails its offers or its maps for as long as it is told to, and counts both.
type shortBackend struct {
	grant.Backend
	offerErr, mapErr atomic.Pointer[error]
	offers, maps     atomic.Int64
	stop             sync.RWMutex // while it is locked, offers wait
}

func (b *shortBackend) Offer(peer grant.Identity, size int) (grant.Pages, grant.Ticket, error) {
	b.offers.Add(1)
	b.stop.RLock()
	defer b.stop.RUnlock()
	if err := b.offerErr.Load(); err != nil {
		return nil, nil, *err
	}
	return b.Backend.Offer(peer, size)
}

func (b *shortBackend) Map(peer grant.Identity, ticket grant.Ticket, size int) (grant.Pages, error) {
	b.maps.Add(1)
	if err := b.mapErr.Load(); err != nil {
		return nil, *err
	}
	return b.Backend.Map(peer, ticket, size)
}

func shortEnd(t *testing.T, rank uint32, path string) (End, *shortBackend) {
	b := new(shortBackend)
	return NewEnd(t, rank, Region(path), func(cfg *Setup) {
		b.Backend = cfg.Backends[0]
		cfg.Backends[0] = b
	}), b
}

// awaitReason waits until both ends are on TCP for a reason that contains why.
func awaitReason(t *testing.T, why string, ends ...*node.Peer) {
	t.Helper()
	for _, l := range ends {
		Eventually(t, "the reason is "+why, func() bool {
			s := l.Status()
			return s.Path == TCP && strings.Contains(s.Why, why)
		})
	}
}

// awaitRings waits for an idle link's return, and then checks that its bytes take the rings.
func awaitRings(t *testing.T, a, b *node.Peer) {
	t.Helper()
	Eventually(t, "the link is back on rings", func() bool { return a.Status().Path == Shared && b.Status().Path == Shared })
	before := a.Status()
	Check(t, Talk(Bounded(t), a, b, 1, 5000))
	if s := a.Status(); s.TCP != before.TCP || s.Shared.Sent == before.Shared.Sent || !strings.Contains(s.Why, "share pages") {
		t.Errorf("before the traffic %+v, and after it %+v", before, s)
	}
}

func TestLinkReturnsWhenTheRegionHasRoom(t *testing.T) {
	t.Parallel()
	// With three pages left, each end's offer fits, but not both.
	for _, left := range []int64{0, 3} {
		t.Run(fmt.Sprint(left, " pages left"), func(t *testing.T) {
			path := RegionFile(t, 1<<20)
			other := Must(grant.OpenRegion(path))
			defer other.Close()
			taken, _, err := other.Offer(other.Identity(), int(other.Space().Free-left*grant.PageSize))
			Check(t, err)
			x, y := NewEnd(t, 0, Region(path)), NewEnd(t, 1, Region(path))
			a, b := x.To(y), y.To(x)
			Check(t, Talk(Bounded(t), a, b, 1, 100_000))
			awaitReason(t, "has no room", a, b)
			Check(t, taken.Close())
			awaitRings(t, a, b)
			if n := len(x.Warnings) + len(y.Warnings); n != 1 {
				t.Errorf("%d warnings", n)
			}
		})
	}
}

func TestReasonFollowsTheCause(t *testing.T) {
	t.Parallel()
	path := RegionFile(t, 1<<20)
	x, short := shortEnd(t, 0, path)
	y := NewEnd(t, 1, Region(path))
	a, b := x.To(y), y.To(x)
	short.offerErr.Store(&grant.ErrNoSpace)
	Check(t, Talk(Bounded(t), a, b, 1))
	awaitReason(t, grant.ErrNoSpace.Error(), a, b)
	short.offerErr.Store(new(error(syscall.EMFILE)))
	awaitReason(t, "raise ulimit -n", a, b)
	short.mapErr.Store(new(error(syscall.ENOMEM)))
	short.offerErr.Store(nil)
	awaitReason(t, "cannot map the peer's pages", a, b)
	short.mapErr.Store(nil)
	awaitRings(t, a, b)
	if n := len(x.Warnings) + len(y.Warnings); n != 1 {
		t.Errorf("%d warnings", n)
	}
}

// poolEnd returns an end whose back ends follow drains, as a rank's do.
func poolEnd(t *testing.T, rank uint32, path string) End {
	backends := pool.New("")
	view := backends.View(pool.Options{Kinds: []grant.Kind{grant.Region}, Region: path})
	t.Cleanup(backends.Close)
	t.Cleanup(view.Close)
	return NewEnd(t, rank, func(cfg *Setup) { cfg.Config.Backends = view })
}

func TestLinkReturnsAfterEveryDrain(t *testing.T) {
	t.Parallel()
	path := RegionFile(t, 1<<20)
	Check(t, grant.DrainRegion(path, [16]byte{}))
	x, y := poolEnd(t, 0, path), poolEnd(t, 1, path)
	a, b := x.To(y), y.To(x)
	Check(t, Talk(Bounded(t), a, b, 1))
	for range 2 {
		awaitReason(t, "this guest is drained", a, b)
		Check(t, grant.ResumeRegion(path, [16]byte{}))
		awaitRings(t, a, b)
		Check(t, grant.DrainRegion(path, [16]byte{}))
	}
	awaitReason(t, "this guest is drained", a, b)

	// The guest arrives on a host that has no region yet.
	Check(t, syscall.Unlink(path))
	awaitReason(t, "does not exist", a, b)
}

func TestLinkReturnsOnceItsBacklogIsRead(t *testing.T) {
	t.Parallel()
	via := Region(RegionFile(t, 32<<20))
	x, y := NewEnd(t, 0, via, RingSize(4<<20)), NewEnd(t, 1, via)
	a, b := x.To(y), y.To(x)
	sent := 0
	message := Noise()[:2000]
	flood := func() {
		// A message this short is one record in any ring, so it goes whole or not at all.
		for a.TrySend(&Outgoing{Body: message}) == nil {
			sent++
		}
	}
	Check(t, a.Upgrade(Bounded(t)))
	Eventually(t, "the backlog keeps the link on TCP", func() bool {
		flood()
		Check(t, a.Withdraw(Bounded(t)))
		flood()
		Check(t, a.Upgrade(Bounded(t)))
		return a.Status().Path == TCP
	})
	awaitReason(t, "still unread", a, b)
	if sent*len(message) < frame.Window {
		t.Fatalf("a backlog of only %d messages", sent)
	}
	for range sent {
		Must(b.Recv(Bounded(t)))
	}
	b.Release()
	awaitRings(t, a, b)
}

func TestShortLinksLeaveTheirPeersAlone(t *testing.T) {
	t.Parallel()
	const links = 40
	path := RegionFile(t, 8<<20)
	hub, short := shortEnd(t, 0, path)
	short.offerErr.Store(&grant.ErrNoSpace)
	ends := map[*shortBackend]End{}
	for rank := range uint32(links) {
		end, backend := shortEnd(t, 1+rank, path)
		ends[backend] = end
		Check(t, Talk(Bounded(t), hub.To(end), end.To(hub), 1))
		for len(hub.Warnings) > 0 {
			<-hub.Warnings
		}
	}
	// A slow machine can only make this take longer.
	began, before := time.Now(), short.offers.Load()
	Eventually(t, "the shortage has been looked at", func() bool { return short.offers.Load() >= before+4 })
	if elapsed := time.Since(began); elapsed < 400*time.Millisecond {
		t.Errorf("four trial offers within %v: the links do not share what they find", elapsed)
	}
	for backend := range ends {
		if n := backend.offers.Load(); n != 1 {
			t.Errorf("a peer has made %d offers", n)
		}
	}
	short.offerErr.Store(nil)
	for _, end := range ends {
		awaitRings(t, hub.To(end), end.To(hub))
	}
}

func TestLastingCausesAreNotRetried(t *testing.T) {
	t.Parallel()
	path := RegionFile(t, 1<<20)
	link := func(rank uint32, fail func(*shortBackend)) *shortBackend {
		x, backend := shortEnd(t, rank, path)
		y := NewEnd(t, rank+1, Region(path))
		fail(backend)
		Check(t, Talk(Bounded(t), x.To(y), y.To(x), 1))
		ExpectPath(t, TCP, x.To(y))
		return backend
	}
	lasting := map[string]*shortBackend{
		"another host":     link(0, func(b *shortBackend) { b.mapErr.Store(&grant.ErrElsewhere) }),
		"a policy":         link(2, func(b *shortBackend) { b.mapErr.Store(new(error(syscall.EPERM))) }),
		"a damaged region": link(4, func(b *shortBackend) { b.offerErr.Store(&grant.ErrDamaged) }),
	}
	passing := link(6, func(b *shortBackend) { b.offerErr.Store(new(error(syscall.EMFILE))) })
	Eventually(t, "a later link has tried three times", func() bool { return passing.offers.Load() > 3 })
	for cause, backend := range lasting {
		if n := backend.offers.Load(); n != 1 {
			t.Errorf("%s: %d offers", cause, n)
		}
	}
}

func TestRetryWithAStuckPeerStallsNothing(t *testing.T) {
	t.Parallel()
	path := RegionFile(t, 1<<20)
	x, short := shortEnd(t, 0, path)
	y, stuck := shortEnd(t, 1, path)
	a, b := x.To(y), y.To(x)
	short.offerErr.Store(&grant.ErrNoSpace)
	Check(t, Talk(Bounded(t), a, b, 1))
	stuck.stop.Lock()
	proceed := sync.OnceFunc(stuck.stop.Unlock)
	defer proceed()
	short.offerErr.Store(nil)
	Eventually(t, "the round waits for the peer's offer", func() bool { return stuck.offers.Load() == 2 })
	Check(t, Talk(Bounded(t), a, b, 1, 3*frame.Window))
	ExpectPath(t, TCP, a, b)
	proceed()
	awaitRings(t, a, b)
}
