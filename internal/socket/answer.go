package socket

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/sys/tcpstate"
)

// maxFalseClaims is how many claims in a row to one connection may have a wrong proof or a
// wrong SYN. Each is a guess at what only the real dialer knows.
const maxFalseClaims = 3

// claimState is what an accepted connection remembers of claims to it.
type claimState struct {
	mu              sync.Mutex // is held for the whole of a join, and guards the fields below
	falseClaims     int        // since the last right proof
	answered        lengths    // since the last right proof
	joined          bool
	synRead, hasSYN bool
	syn             tcpstate.Timestamp
}

var (
	errOneKey      = fmt.Errorf("%w: only one end has a key (give both the same Key)", handshake.ErrRefused)
	errFalseClaims = errors.New("too many false claims have been made to the connection")
)

// answerClaim is the acceptor's side of a join.
func (e *exchange) answerClaim() {
	defer e.close()
	var peer claim
	if e.receive(stepClaim, &peer) != nil {
		return
	}
	c, err := e.findClaimed(peer)
	if err != nil {
		e.refuse(err)
		return
	}
	e.subject.Store(c)
	c.claims.mu.Lock()
	defer c.claims.mu.Unlock()
	if e.isRefusedAlready() {
		return
	}
	if err := e.checkClaim(c, peer); err != nil {
		e.refuse(err)
		return
	}
	c.list()
	j := newJoin(e, c)
	defer j.backends.Close()
	err = j.follow(peer.Challenge)
	if err != nil {
		e.refuse(err)
	} else {
		c.claims.joined = true
		c.hub.accepted.joins.Add(1)
	}
	// The dialer tries again after these, and a false claim says nothing about the real one.
	if !isAny(err, errUnlinked, errNoSpare, errNoAnswer, errWrongProof) {
		c.joined(err)
	}
}

func (e *exchange) findClaimed(peer claim) (*Conn, error) {
	h := e.link.hub
	if peer.Keyed != h.cfg.Keyed {
		return nil, errOneKey
	}
	return h.accepted.await(e.link.ctx, peer.Ends.reversed(), min(peer.Wait, longestClaim))
}

func (e *exchange) checkClaim(c *Conn, peer claim) error {
	if err := e.link.checkPeer(c); err != nil {
		return err
	}
	if err := c.checkUsable(); err != nil {
		return err
	}
	if c.claims.falseClaims >= maxFalseClaims {
		return errFalseClaims
	}
	// A key's handshake starts with a random value, so the first bytes are proof enough.
	if e.link.peer.SameKernel || c.hub.cfg.Keyed {
		return nil
	}
	return c.checkSYN(peer.SYN)
}

var errNoSYN = errors.New("the listener has no timestamp from the connection's SYN, and so cannot rule out a NAT " +
	"(keep net.ipv4.tcp_timestamps on, and give Wrap a listener made with SetMultipathTCP(false); or set Key)")

func (c *Conn) checkSYN(claimed *synWindow) error {
	state := &c.claims
	if !state.synRead {
		state.synRead = true
		c.control(func(fd int) { state.syn, state.hasSYN = tcpstate.SYNTimestamp(fd) })
	}
	if !state.hasSYN || claimed == nil {
		return errNoSYN
	} else if !claimed.contains(state.syn) {
		state.falseClaims++
		return errors.New("the two ends have not seen the same SYN, as if a proxy or a NAT stood between them")
	}
	return nil
}

// follow is the acceptor's side of a join, once the claim has passed the kernel's checks.
func (j *join) follow(ch challenge) (err error) {
	c := j.conn
	if j.own.Proof, err = c.prove(ch); err != nil {
		return err
	}
	if !c.claims.answered.add(ch.Length) {
		return errFalseClaims
	}
	own := answer{proposal: j.own}
	var want []byte
	own.Challenge, want = c.challenge()
	j.send(stepAnswer, own)
	var peer terms
	if err := j.receive(stepTerms, &peer); err != nil {
		return err
	}
	if err := checkProof(peer.Proof, want); err != nil {
		c.claims.falseClaims++
		return err
	}
	c.claims.falseClaims = 0
	c.claims.answered = nil
	j.peer = peer.proposal
	if err := j.admit(); err != nil {
		return err
	}
	if j.own.Strict && !c.claims.joined {
		if err := c.listener.checkFull(); err != nil {
			return err
		}
	}
	return j.shareOn(peer)
}

func (j *join) shareOn(peer terms) error {
	l := j.link
	if peer.Board {
		if err := j.makeBoard(); err != nil {
			return err
		}
	}
	// The join that has made the board may not have got as far as the dialer's has.
	select {
	case <-l.news.made:
	case <-l.ctx.Done():
		return context.Cause(l.ctx)
	}
	if peer.Spare == 0 {
		return j.shareLane(nil)
	}
	_, pair := l.takeSpare(func(s spare) bool { return s.id == peer.Spare })
	if pair == nil {
		return errNoSpare
	}
	return j.shareLane(pair)
}
