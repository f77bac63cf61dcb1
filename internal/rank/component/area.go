package component

import (
	"fmt"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/modex"
)

// OfferArea offers an area that as many of the peers as possible can map.
func (c *Component) OfferArea(peers []*node.Peer, size int) (*pool.Area, pool.AreaTicket, error) {
	var neighbours [][]shm.Identity
	for _, p := range peers {
		status := p.Status()
		if status.Path == link.Shared || c.Self.Neighbour(p.Record) || c.Self.MayBecomeNeighbour(p.Record) {
			neighbours = append(neighbours, c.identitiesOf(p.Record, status))
		}
	}
	if len(neighbours) == 0 {
		why, _ := c.WhyFar()
		return nil, pool.AreaTicket{}, fmt.Errorf("no peer is a neighbour: %s", why)
	}
	return c.view.OfferArea(neighbours, size)
}

// identitiesOf lists the back ends that a peer may have. What its link has found comes first, because
// its record is from before any migration.
func (c *Component) identitiesOf(r modex.Record, status link.Status) (all []shm.Identity) {
	if status.Path == link.Shared {
		all = append(all, status.Via)
	}
	for _, region := range append([]modex.ID{r.Region}, r.Regions...) {
		all = append(all, shm.Identity{Kind: shm.Region, Scope: region})
	}
	if r.HostID != "" && r.HostID == c.Self.HostID {
		all = append(all, shm.Identity{Kind: shm.Xen, Domain: shm.DomainID(r.Domain)})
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
