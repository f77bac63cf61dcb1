package link_test

import (
	"errors"
	"testing"

	"github.com/xensock/xensock/internal/node"
	. "github.com/xensock/xensock/internal/testkit/linktest"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

// A slowBackend has offers whose Close lasts until the test ends it, as clearing
// uncached memory might.
type slowBackend struct {
	grant.Backend
	closing chan<- struct{}
	resume  <-chan struct{}
}

type slowPages struct {
	grant.Pages
	backend slowBackend
}

func (b slowBackend) Offer(peer grant.Identity, size int) (grant.Pages, grant.Ticket, error) {
	pages, ticket, err := b.Backend.Offer(peer, size)
	return slowPages{pages, b}, ticket, err
}

func (p slowPages) Close() error {
	p.backend.closing <- struct{}{}
	<-p.backend.resume
	return p.Pages.Close()
}

func TestClearingPagesHoldsUpNoCaller(t *testing.T) {
	for name, giveUp := range map[string]func(t *testing.T, peer *node.Peer){
		"withdrawal": func(t *testing.T, peer *node.Peer) { Check(t, peer.Withdraw(Bounded(t))) },
		"failure":    func(_ *testing.T, peer *node.Peer) { peer.Fail(errors.New("cut")) },
	} {
		t.Run(name, func(t *testing.T) {
			path := RegionFile(t, 4<<20)
			closing, resume := make(chan struct{}, 1), make(chan struct{})
			defer close(resume)
			slow := NewEnd(t, 0, func(cfg *Setup) {
				cfg.Backends = []grant.Backend{slowBackend{Must(grant.OpenRegion(path)), closing, resume}}
			})
			other := NewEnd(t, 1, Region(path))
			a, b := slow.To(other), other.To(slow)
			Check(t, Talk(Bounded(t), a, b, 1))
			giveUp(t, b)
			<-closing

			free := make(chan struct{})
			go func() {
				// Together these take every mutex of the link.
				a.Status()
				a.Urge()
				a.GiveUp(nil)
				close(free)
			}()
			select {
			case <-free:
			case <-Bounded(t).Done():
				t.Error("pages are closed under a mutex of the link")
			}
		})
	}
}
