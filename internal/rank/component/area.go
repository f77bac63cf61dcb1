package component

import (
	"fmt"
	"slices"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/modex"
)

// OfferArea offers an area that as many of the peers as possible can map.
func (c *Component) OfferArea(peers []*node.Peer, size int) (*pool.Area, pool.AreaTicket, error) {
	proved := c.provedGuests()
	var neighbours [][]shm.Identity
	for _, p := range peers {
		identities := proved[p.Record.Guest]
		if identities != nil || c.Self.Neighbour(p.Record) || c.Self.MayBecomeNeighbour(p.Record) {
			neighbours = append(neighbours, slices.Concat(identities, regionsOf(p.Record)))
		}
	}
	if len(neighbours) == 0 {
		why, _ := c.WhyFar()
		return nil, pool.AreaTicket{}, fmt.Errorf("no peer is a neighbour: %s", why)
	}
	return c.view.OfferArea(neighbours, size)
}

// provedGuests returns, by their boot IDs, where this rank's own guest is and where its links have found
// others. A Xen domain is only ever known in this way. After a migration, or with a wrong host ID, the
// domain ID in a record is that of a stranger, who must not be granted the area.
func (c *Component) provedGuests() map[modex.ID][]shm.Identity {
	proved := map[modex.ID][]shm.Identity{}
	backends := c.view.Acquire()
	defer backends.Close()
	if own := backends.Self(); own.Kind == shm.Xen {
		proved[c.Self.Guest] = []shm.Identity{own}
	}
	for _, p := range c.Node.Peers() {
		status := p.Status()
		if status.Path == link.Shared && !slices.Contains(proved[p.Record.Guest], status.Via) {
			proved[p.Record.Guest] = append(proved[p.Record.Guest], status.Via)
		}
	}
	return proved
}

func regionsOf(r modex.Record) (all []shm.Identity) {
	for _, region := range append([]modex.ID{r.Region}, r.Regions...) {
		all = append(all, shm.Identity{Kind: shm.Region, Scope: region})
	}
	return all
}

// MapArea maps an area that a peer has offered.
func (c *Component) MapArea(ticket pool.AreaTicket, size int) (*pool.Area, error) {
	return c.view.MapArea(ticket, size)
}

// WatchBackends notifies changed, which needs a buffer, whenever an area may have become unfit.
func (c *Component) WatchBackends(changed chan<- struct{}) (stop func()) {
	return c.view.Watch(changed)
}
