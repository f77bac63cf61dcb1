package btl

import (
	"fmt"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/modex"
)

// report writes a line for each peer that the rank has talked to.
func (c *Component) report() {
	talked := false
	for _, l := range c.node.Links() {
		s := l.Status()
		if s.Path == link.Pending {
			continue
		}
		talked = true
		c.Say(fmt.Sprintf("peer %s: domains=%s,%s path=%v ring=%d shm_sent=%d shm_received=%d tcp_sent=%d tcp_received=%d why=%q",
			l.Peer().Name(), domain(c.self), domain(l.Peer()), s.Path, s.RingSize,
			s.Shared.Sent, s.Shared.Received, s.TCP.Sent, s.TCP.Received, s.Why))
	}
	if !talked {
		c.Say("no peers: nothing was sent, or other BTLs carried it")
	}
}

func domain(r modex.Record) string {
	if r.Domain == modex.NoDomain {
		return "none"
	}
	return fmt.Sprint(r.Domain)
}
