package node

import (
	"context"
	"crypto/subtle"
	"errors"
	"net"
	"time"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/handshake"
)

// These tell the other end why it is refused.
var (
	errOtherProcess = errors.New("another process of your job and rank has this link")
	errOtherLink    = errors.New("the link that you call for has ended")
)

// An arbitration decides whether a link keeps a connection whose handshake has succeeded.
// handshake.Standing describes the messages. A link's first connection is no special case.
type arbitration struct {
	peer    *Peer
	conn    net.Conn
	version frame.Version
	with    *partner
}

// run returns nil if the connection was kept, or dropped for another. The caller closes it
// either way, since the link takes a duplicate.
func (a *arbitration) run() error {
	if !a.peer.accepts(a.with) {
		return a.refuse(errOtherProcess)
	}
	if err := a.conn.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return err
	}
	stop := interruptReads(a.peer.Context(), a.conn)
	defer stop()
	channel, err := a.newChannel()
	if err != nil {
		return err
	}
	decide := a.follow
	if a.peer.leader {
		decide = a.lead
	}
	claim, peerReceived, err := decide()
	switch {
	case claim.Serial == 0:
		channel.Close()
	case err != nil:
		channel.Close()
		a.peer.Conn().Abandon(claim, err)
	default:
		a.peer.Conn().Resume(claim, channel, peerReceived)
	}
	if errors.Is(err, control.ErrPeerLost) {
		a.peer.giveUp(err)
	}
	return err
}

// accepts reports whether the link has no partner yet, or that one.
func (p *Peer) accepts(with *partner) bool {
	known := p.partner.Load()
	return known == nil || subtle.ConstantTimeCompare(known.record.Secret[:], with.record.Secret[:]) == 1
}

// newChannel comes before any claim, so that a link never gives up a channel for want of a descriptor.
func (a *arbitration) newChannel() (channel control.Channel, _ error) {
	p := a.peer
	err := retryShortage(p.Context(), func() (err error) {
		channel, err = p.node.Poller.NewChannel(a.conn)
		if advice.Exhausted(err) && p.node.spare.release() {
			channel, err = p.node.Poller.NewChannel(a.conn)
		}
		return err
	})
	if err == nil {
		return channel, nil
	}
	err = advice.Explain(err)
	p.GiveUp(err)
	if p.Context().Err() != nil {
		return nil, a.refuse(err)
	}
	return nil, err
}

func (a *arbitration) lead() (claim control.Claim, peerReceived uint64, _ error) {
	lost, err := handshake.RecvStanding(a.conn)
	if err != nil {
		return claim, 0, a.refuseIfEnded(err)
	}
	if lost.Serial > 0 && a.peer.Conn() == nil {
		return claim, 0, a.refuse(errOtherLink)
	}
	claim, err = a.claim(func(c *control.Conn) control.Claim { return c.Choose(lost.Serial) })
	if err != nil || claim.Serial == 0 {
		return claim, 0, err
	}
	answer, err := handshake.RecvStanding(a.conn)
	if err == nil && answer.Serial != claim.Serial {
		err = frame.Errorf("it follows connection %d, and not %d", answer.Serial, claim.Serial)
	}
	return claim, answer.Received, err
}

func (a *arbitration) follow() (claim control.Claim, peerReceived uint64, _ error) {
	if err := a.refuseIfEnded(nil); err != nil {
		return claim, 0, err
	}
	var lost handshake.Standing
	if c := a.peer.Conn(); c != nil {
		lost.Serial = c.Lost()
	}
	if err := lost.Send(a.conn); err != nil {
		return claim, 0, err
	}
	choice, err := handshake.RecvStanding(a.conn)
	if err != nil || choice.Serial == 0 {
		return claim, 0, err
	}
	if choice.Received > 0 && a.peer.Conn() == nil {
		return claim, 0, a.refuse(errOtherLink)
	}
	claim, err = a.claim(func(c *control.Conn) control.Claim { return c.Follow(choice.Serial) })
	return claim, choice.Received, err
}

// claim tries for the link's Conn, and tells the other end the result.
func (a *arbitration) claim(try func(*control.Conn) control.Claim) (control.Claim, error) {
	p := a.peer
	p.partner.CompareAndSwap(nil, a.with)
	if !p.accepts(a.with) {
		return control.Claim{}, a.refuse(errOtherProcess)
	}
	c, err := p.Adopt(a.version)
	if err != nil {
		return control.Claim{}, a.refuse(err)
	}
	claim := try(c)
	if claim.Serial != 0 && a.with.addr.IsValid() {
		p.partner.Store(a.with)
	}
	return claim, handshake.Standing{Serial: claim.Serial, Received: claim.Received}.Send(a.conn)
}

// refuseIfEnded returns err, unless this end of the link is over.
func (a *arbitration) refuseIfEnded(err error) error {
	if cause := context.Cause(a.peer.Context()); cause != nil {
		return a.refuse(cause)
	}
	return err
}

func (a *arbitration) refuse(cause error) error { return refuse(a.conn, cause) }

// errRefused is the result of an arbitration in which this end has refused the other.
var errRefused = errors.New("this end has refused the connection")

// refuse tells the other end that there is no link for it.
func refuse(conn net.Conn, cause error) error {
	_ = handshake.Standing{Ended: cause.Error()}.Send(conn) // if this fails, the other end calls again
	return errRefused
}
