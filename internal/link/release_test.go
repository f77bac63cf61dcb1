package link

import (
	"errors"
	"testing"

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
	for name, giveUp := range map[string]func(t *testing.T, peer *Link){
		"withdrawal": func(t *testing.T, peer *Link) { Check(t, peer.Withdraw(bounded(t))) },
		"failure":    func(_ *testing.T, peer *Link) { peer.fail(errors.New("cut")) },
	} {
		t.Run(name, func(t *testing.T) {
			path := RegionFile(t, 4<<20)
			closing, resume := make(chan struct{}, 1), make(chan struct{})
			defer close(resume)
			slow := newEnd(t, 0, func(cfg *Config) {
				cfg.Backends = []grant.Backend{slowBackend{Must(grant.OpenRegion(path)), closing, resume}}
			})
			other := newEnd(t, 1, region(path))
			a, b := slow.to(other), other.to(slow)
			Check(t, talk(bounded(t), a, b, 1))
			giveUp(t, b)
			<-closing

			free := make(chan struct{})
			go func() {
				a.Status() // takes the mutex of senders and receivers
				close(free)
			}()
			select {
			case <-free:
			case <-bounded(t).Done():
				t.Error("pages are closed under the link's mutex")
			}
		})
	}
}
