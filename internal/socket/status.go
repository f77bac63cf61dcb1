package socket

import (
	"cmp"
	"fmt"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/procstatus"
	"github.com/xensock/xensock/internal/socket/lane"
)

// Status reports the path and the traffic so far.
func (c *Conn) Status() Status {
	s := c.status()
	if s.Why != notYet {
		return s
	}
	if trouble := c.listener.trouble(); trouble != nil {
		s.Why += "; " + trouble.Error()
	}
	return s
}

func (c *Conn) status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := Status{
		Path:   c.path,
		Shared: Traffic{c.writer.sharedBytes.Load(), c.reader.sharedBytes.Load()},
		TCP:    Traffic{c.writer.tcpBytes.Load() - c.handshake.Sent, c.reader.tcpBytes.Load() - c.handshake.Received},
	}
	if c.newest == nil && s.Backend != 0 && c.tcpTotal() != c.tcpAtUnlink {
		s.Path = Path{Why: causeTexts[lane.Unlinked], PeerDomain: s.PeerDomain}
	}
	if c.newest != nil && c.newest.isStranded() {
		s.Why += ", but " + causeTexts[lane.Unlinked] + ", so they poll until they have a new one"
	}
	s.DomainProved = s.DomainProved && s.TCP.Received == 0
	return s
}

func (c *Conn) tcpTotal() uint64 { return c.writer.tcpBytes.Load() + c.reader.tcpBytes.Load() }

// lane returns the connection's newest lane, unless that is being given up for a cause
// that may pass. The result is not held.
func (c *Conn) lane() *shortcut {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.newest
}

// enteredLane notes a join that has succeeded.
func (c *Conn) enteredLane(s *shortcut, path Path) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.newest != nil {
		path.DomainProved = c.path.DomainProved
	}
	c.newest = s
	c.path = path
}

var causeTexts = map[lane.Cause]string{
	lane.Idle:     "the connection was idle, and has given its pages back until it is busy again",
	lane.Drained:  "the connection gave its pages back when one of the two guests was drained, and tries again whenever it is busy",
	lane.Unlinked: "the link between the two processes has ended",
	lane.Exported: "one end has called File",
}

// leftLane notes that a lane has been given back. A connection that has ended keeps the
// path that it had.
func (c *Conn) leftLane(s *shortcut, own, peer lane.Cause) {
	if (own == lane.Unlinked || own == lane.Wanted) && peer != lane.Wanted {
		own = peer
	}
	why := causeTexts[own]
	c.mu.Lock()
	defer c.mu.Unlock()
	newest := c.newest
	if why == "" || c.path.Backend == 0 || newest != nil && !newest.endsWith(s) {
		return
	}
	c.newest = nil
	// A link also ends with the peer's process. Only an answer rules that out, or bytes on TCP.
	if own != lane.Unlinked || peer != lane.Wanted {
		c.path = Path{Why: why, PeerDomain: c.path.PeerDomain}
	} else if newest != nil {
		c.tcpAtUnlink = c.tcpTotal()
	}
}

// list shows the connection in the process's status. Most connections are too short for that
// to be of use, so it is done at the first attempt to join.
func (c *Conn) list() {
	view := c.hub.view()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unsubscribe == nil && !c.is(closed) {
		c.unsubscribe = view.Join(subscriber{c})
	}
}

// unlist ends what waits for a connection that has been closed.
func (c *Conn) unlist() {
	c.mu.Lock()
	unsubscribe := c.unsubscribe
	c.first.set(errClosed)
	c.mu.Unlock()
	if unsubscribe != nil {
		unsubscribe()
	}
}

// A subscriber is a connection as the pool sees it.
type subscriber struct{ conn *Conn }

// BackendsChanged has nothing to do, because the hub watches the back ends for all its links.
func (subscriber) BackendsChanged() {}

func (m subscriber) Describe() (row procstatus.Row, obstacle string) {
	c := m.conn
	s := c.status()
	row = procstatus.Row{
		Peer:       c.ends.Remote.Addr().String(),
		SharedSent: s.Shared.Sent, SharedReceived: s.Shared.Received, TCPSent: s.TCP.Sent, TCPReceived: s.TCP.Received,
	}
	if s.Backend == 0 {
		row.TCP = 1
		row.Why = s.Why
		return row, ""
	}
	row.Shared = 1
	row.Backend = s.Backend.String()
	lane := c.lane()
	if lane != nil && lane.fixed && len(c.hub.cfg.Domains) == 0 && s.Backend != shm.Local {
		obstacle = fmt.Sprintf("its peer at %s has set Domains, and so needs shared memory", row.Peer)
	}
	return row, obstacle
}

// whyNotYet is the reason of a connection that has not tried to join.
func (h *Hub) whyNotYet() string {
	if h.tcpOnly() {
		return "TCPOnly is set"
	}
	return notYet
}

const notYet = "the connection has not been busy yet, or its peer is no neighbour that uses xensock"

// whyNoNeighbour is the reason of a connection for which nobody was found.
func (h *Hub) whyNoNeighbour() string {
	backends := h.view().Acquire()
	defer backends.Close()
	const usual = "the peer is on another host, behind a proxy or a NAT, or does not use xensock's shared memory"
	if hint := cmp.Or(backends.Faults, backends.Unavailable); hint != "" {
		return usual + "; " + hint
	}
	return usual
}

func (c *Conn) handshakeBytes() Traffic {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.handshake
}
