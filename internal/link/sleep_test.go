package link_test

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/node"
	. "github.com/xensock/xensock/internal/testkit/linktest"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
	. "github.com/xensock/xensock/internal/testkit"
)

// A notifier gives a back end event channels that yield at every step, to bring
// out the races that Xen's slower ones seldom meet.
type notifier struct {
	grant.Backend
	bells *sync.Map // by the random value in the pages of the end that listens
	wakes *atomic.Int64
}

type events struct {
	own, peer chan struct{}
	wakes     *atomic.Int64
}

func (n notifier) Join(own, peer grant.Pages, _ func(error)) (grant.Events, error) {
	bell := func(p grant.Pages) chan struct{} {
		c, _ := n.bells.LoadOrStore(string(p.Bytes()[:rings.ProofSize]), make(chan struct{}, 1))
		return c.(chan struct{})
	}
	return events{bell(own), bell(peer), n.wakes}, nil
}

func (e events) Wake()        { e.wakes.Add(1); syncx.Notify(e.peer); runtime.Gosched() }
func (e events) Wait()        { runtime.Gosched(); <-e.own; runtime.Gosched() }
func (e events) Interrupt()   { syncx.Notify(e.own) }
func (e events) Close() error { e.Interrupt(); return nil }

func TestSenderAndReceiverShareOneEventChannel(t *testing.T) {
	var bells sync.Map
	var wakes atomic.Int64
	a, b := Pair(t, Local, RingSize(rings.MinSize), func(cfg *Setup) { cfg.Backends[0] = notifier{cfg.Backends[0], &bells, &wakes} })
	ctx := Bounded(t)
	for i := range 100 {
		sizes := []int{rand.N(30000), 1, rand.N(30000), rand.N(3000)}
		Check(t, Together(func() error { return Talk(ctx, a, b, sizes...) }, func() error { return []*node.Peer{a, b}[i%2].Upgrade(ctx) }))
		Check(t, Talk(ctx, a, b, sizes...))
	}
	ExpectPath(t, Shared, a, b)
	if wakes.Load() == 0 {
		t.Error("no wake-up took the event channel")
	}
}
