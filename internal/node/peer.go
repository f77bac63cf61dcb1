package node

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/modex"
)

// A Peer is another process, and the link to it.
type Peer struct {
	*link.Link
	// Record has no addresses and no secret if the peer called first.
	Record modex.Record

	node *Node
	// leader is set if this end is the lower process, which decides between connections.
	leader bool
	// target is the record to dial, with addresses and secret once they are known.
	target atomic.Pointer[modex.Record]
}

func newPeer(n *Node, record modex.Record) *Peer {
	p := &Peer{Record: record, node: n, leader: compare(n.cfg.Self.Process, record.Process) < 0}
	p.target.Store(&record)
	hooks := link.Hooks{Started: func() { n.announce(p) }, Dial: p.dial}
	p.Link = link.New(&n.cfg.Config, record.NameBeside(n.cfg.Self), p.leader, hooks)
	return p
}

// A decision is one byte after the handshake, which says whether the link keeps that
// connection. The leader keeps the first connection to get that far, and drops the
// others. The acceptor speaks first, and leaves the decision to the dialer if that leads.
type decision = byte

const (
	decideKeep  decision = 'k'
	decideDrop  decision = 'd' // another connection was kept
	decideEnded decision = 'e' // the link is over
	decideYours decision = 'y'
)

// decide is the leader's part.
func (p *Peer) decide(conn net.Conn, version frame.Version) error {
	if p.Claim() {
		// If this write fails, the link finds the connection broken and says so.
		defer p.attach(conn, version)
		return handshake.Write(conn, decideKeep)
	} else if p.Context().Err() != nil {
		return handshake.Write(conn, decideEnded)
	}
	return handshake.Write(conn, decideDrop)
}

// readDecision waits for the other end's decision, and acts on it.
func (p *Peer) readDecision(conn net.Conn, version frame.Version) error {
	var d [1]decision
	if _, err := io.ReadFull(conn, d[:]); err != nil {
		return err
	}
	switch d[0] {
	case decideKeep:
		if p.Claim() {
			p.attach(conn, version)
		}
		return nil
	case decideDrop:
		return nil
	case decideYours:
		if !p.leader {
			return link.ErrProtocol
		}
		return p.decide(conn, version)
	}
	return errors.New("it has closed its link to us")
}

// attach gives the claimed link the socket of conn, which the caller still closes.
func (p *Peer) attach(conn net.Conn, version frame.Version) {
	var channel control.Channel
	err := retryShortage(p.Context(), func() (err error) {
		channel, err = p.node.Poller.NewChannel(conn)
		if advice.Exhausted(err) && p.node.spare.release() {
			channel, err = p.node.Poller.NewChannel(conn)
		}
		return err
	})
	if err == nil {
		p.Attach(channel, version)
		return
	}
	// The peer expects frames by now, so it is told the cause in one.
	err = advice.Explain(err)
	header := frame.AppendHeader(nil, frame.Abort, 0, 0, len(err.Error()))
	_, _ = conn.Write(append(header, err.Error()...)) // the link ends either way
	p.Fail(err)
}

// interruptReads ends conn's reads when ctx ends, until the result is called. The socket
// stays open, because the link may have kept it by then.
func interruptReads(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) })
}
