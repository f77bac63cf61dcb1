package stream

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/handshake"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/linktest"
)

// A counter counts a back end's offers.
type counter struct {
	grant.Backend
	offers *int
}

func (c counter) Offer(peer grant.Identity, size int) (grant.Pages, grant.Ticket, error) {
	*c.offers++
	return c.Backend.Offer(peer, size)
}

func TestAFalseDomainGetsNoPages(t *testing.T) {
	path, offers := RegionFile(t, 1<<20), 0
	lying, honest := Must(grant.OpenRegion(path)), Must(grant.OpenRegion(path))
	defer lying.Close()
	defer honest.Close()
	var released sync.WaitGroup
	defer released.Wait()
	config := func(backend grant.Backend, terms handshake.Terms) *Config {
		released.Add(1)
		return &Config{link.Config{Backends: linktest.Fixed{backend}, RingSize: 64 << 10}, terms, released.Done}
	}
	liar := config(lying, handshake.Terms{Self: grant.Identity{Kind: grant.Region, Domain: 7}})
	picky := config(counter{honest, &offers}, handshake.Terms{Self: honest.Identity(), Domains: []grant.DomainID{7}})

	listener := linktest.Listen()
	defer listener.Close()
	raw := func(conn net.Conn) RawConn {
		return RawConn{"the peer", conn, func(context.Context) (control.Channel, error) { return control.NewNetpollChannel(conn) }, grant.NoDomain}
	}
	dialer, acceptor := raw(Must(net.Dial("tcp", listener.Addr().String()))), raw(Must(listener.Accept()))
	ctx := linktest.Bounded(t)
	err := Together(func() error { return Second(dialer.Dial(ctx, liar)) }, func() error { return Second(acceptor.Accept(ctx, picky, nil)) })
	if !errors.Is(err, link.ErrNotShared) || !strings.Contains(err.Error(), "domain 1 is not among") || offers != 0 {
		t.Errorf("%d offers, and %v", offers, err)
	}
}
