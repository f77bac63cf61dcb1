package socket

import (
	"errors"
	"time"

	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/socket/lane"
)

// A claim is the dialer's word that a connection ends at the two ends of a link.
type claim struct {
	Ends      ends       `json:"ends"` // as the dialer sees them
	SYN       *synWindow `json:"syn,omitempty"`
	Challenge challenge  `json:"challenge"`
	Keyed     bool       `json:"keyed,omitempty"`
	// Wait is how long the acceptor should wait for the connection to be accepted.
	Wait time.Duration `json:"wait,omitempty"`
}

// An answer is the acceptor's reply to a claim that it believes so far.
type answer struct {
	proposal
	Challenge challenge `json:"challenge"`
}

// terms are the dialer's reply to an answer that it believes.
type terms struct {
	proposal
	Board bool    `json:"board,omitempty"` // the link needs one
	Spare lane.ID `json:"spare,omitempty"` // the lane to use again, if any
}

// claimOptions say how a dialer makes a claim.
type claimOptions struct {
	wait time.Duration // for claim.Wait
	// rivals means that other processes show a card for the address, so that one which is
	// stopped must not hold up the rest.
	rivals  bool
	noSpare bool
}

// rivalWait is how long one of several candidates has to answer, beyond claim.Wait.
const rivalWait = 250 * time.Millisecond

// claim is the dialer's side of a join.
func (l *link) claim(c *Conn, options claimOptions) error {
	if err := c.checkUsable(); err != nil {
		return finalError{err}
	}
	e, err := l.beginJoin()
	if err != nil {
		return err
	}
	defer e.close()
	e.subject.Store(c)
	own := claim{Ends: c.ends, Keyed: c.hub.cfg.Keyed, Wait: options.wait}
	var want []byte
	own.Challenge, want = c.challenge()
	if !l.peer.SameKernel {
		own.SYN = c.dialer.synWindow()
	}
	e.send(stepClaim, own)

	if options.rivals && !e.awaitMessage(options.wait+rivalWait) {
		e.refuse(errNoAnswer)
		return errNoAnswer
	}
	var peer answer
	err = e.receive(stepAnswer, &peer)
	if isAny(err, errUnknown, errNotListening, errUnlinked) {
		return err
	}
	doubt := l.checkPeer(c)
	switch {
	case err != nil && doubt == nil:
		return finalError{err}
	case err != nil:
		return err
	case doubt == nil:
		doubt = checkProof(peer.Proof, want)
	}
	if errors.Is(doubt, errWrongProof) {
		c.dialer.forgetChallenges()
	}
	if doubt != nil {
		e.refuse(doubt)
		return doubt
	}

	j := newJoin(e, c)
	defer j.backends.Close()
	j.peer = peer.proposal
	err = j.lead(peer.Challenge, !options.noSpare)
	if err == nil {
		c.dialer.forgetChallenges()
		return nil
	}
	e.refuse(err)
	if isAny(err, errUnlinked, errNoSpare) {
		return err
	}
	return finalError{err}
}

// lead is the dialer's side of a join, once it believes the acceptor.
func (j *join) lead(ch challenge, reuse bool) (err error) {
	if j.own.Proof, err = j.conn.prove(ch); err != nil {
		return err
	}
	if err := j.admit(); err != nil {
		return err
	}
	l := j.link
	l.making.Lock()
	if l.news.board.Load() == nil {
		j.send(stepTerms, terms{proposal: j.own, Board: true})
		err := j.makeBoard()
		l.making.Unlock()
		if err != nil {
			return err
		}
		return j.shareLane(nil)
	}
	l.making.Unlock()

	own := terms{proposal: j.own}
	var pair *rings.Pair
	if reuse && j.conn.lane() == nil {
		own.Spare, pair = l.takeSpare(spare.PeerReleased)
	}
	j.send(stepTerms, own)
	return j.shareLane(pair)
}

func (l *link) takeSpare(match func(spare) bool) (lane.ID, *rings.Pair) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.spares.take(match)
}
