package link

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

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
		c, _ := n.bells.LoadOrStore(string(p.Bytes()[:proofSize]), make(chan struct{}, 1))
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
	a, b := pair(t, local, ringSize(MinRingSize), func(cfg *Config) { cfg.Backends[0] = notifier{cfg.Backends[0], &bells, &wakes} })
	ctx := bounded(t)
	for i := range 100 {
		sizes := []int{rand.N(30000), 1, rand.N(30000), rand.N(3000)}
		Check(t, Together(func() error { return talk(ctx, a, b, sizes...) }, func() error { return []*Link{a, b}[i%2].Upgrade(ctx) }))
		Check(t, talk(ctx, a, b, sizes...))
	}
	expectPath(t, Shared, a, b)
	if wakes.Load() == 0 {
		t.Error("no wake-up took the event channel")
	}
}
