package btl

import (
	"fmt"

	"github.com/xensock/xensock/modex"
)

// report writes a line for each peer that the rank has talked to.
func (c *Component) report(peers []Peer) {
	talked := false
	for _, p := range peers {
		if p.Path != PathShared && p.Path != PathTCP {
			continue
		}
		talked = true
		record := modex.Record{Process: modex.Process{Job: p.job, Rank: uint32(p.Rank)}, Host: p.Host}
		c.SayOf(record, fmt.Sprintf("peer %s: domains=%s,%s path=%s ring=%d shm_sent=%d shm_received=%d tcp_sent=%d tcp_received=%d why=%q",
			record.NameBeside(c.self), domain(c.self.Domain), domain(p.Domain), p.Path, p.RingSize,
			p.Shared.Sent, p.Shared.Received, p.TCP.Sent, p.TCP.Received, p.Why))
	}
	if !talked {
		c.Say("no peers: nothing was sent through xensock")
	}
}

func (c *Component) peers() (peers []Peer) {
	for _, l := range c.node().Links() {
		peers = append(peers, describe(l.Peer(), l))
	}
	return peers
}

func domain(id uint32) string {
	if id == NoDomain {
		return "none"
	}
	return fmt.Sprint(id)
}
