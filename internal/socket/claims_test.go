package socket

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/xensock/xensock/internal/neighbour"
	. "github.com/xensock/xensock/internal/testkit"
)

// connectPassively returns a connection that starts no join by itself.
func (n *network) connectPassively() [2]*Conn {
	conns := n.connect()
	conns[0].state.And(^uint32(started))
	return conns
}

// The first bytes grow from each claim to the next, and the listener answers every claim.
func TestAConnectionJoinsAfterManyClaimsThatCameToNothing(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, false)
	conns := n.connectPassively()
	for round := range 6 {
		Check(t, converse(conns, 5))
		late := round < 3
		var answered atomic.Bool
		l, cut := n.relayedLink(func(m *message, to *wire) {
			switch {
			case m.Step == stepAnswer:
				answered.Store(true)
				if !late {
					to.close()
				}
			case m.Step == stepRefusal && late && !answered.Load():
				// A slow listener would find it with the claim, and not answer.
			default:
				passOn(m, to)
			}
		})
		err := l.claim(conns[0], claimOptions{rivals: late})
		if !IsAny(err, errNoAnswer, errUnlinked) {
			t.Fatalf("claim %d gives %v", round, err)
		}
		Eventually(t, "the listener has answered", answered.Load)
		cut()
		// They would wait some seconds for a new stream.
		for _, accepted := range n.listener.hub.links.all() {
			accepted.lose(io.EOF)
		}
	}
	l, cut := n.relayedLink(passOn)
	defer cut()
	Check(t, l.claim(conns[0], claimOptions{}))
	Eventually(t, "bytes go through the lane", func() bool {
		Check(t, converse(conns, 5))
		return conns[0].Status().Shared.Received > 0
	})
}

// claimFalsely asks for proof of some first bytes. If it gets that, it guesses at its own
// proof or says that the answer was late.
func claimFalsely(l *link, c *Conn, length int, guess bool) error {
	e := Must(l.beginJoin())
	defer e.close()
	e.send(stepClaim, claim{Ends: c.ends, Challenge: challenge{length, fmt.Sprint("nonce ", e.id)}})
	if err := e.receive(stepAnswer, new(answer)); err != nil {
		return err
	}
	if !guess {
		e.refuse(errNoAnswer)
		return nil
	}
	e.send(stepTerms, terms{})
	if err := e.receive(stepOffer, new(any)); !strings.Contains(fmt.Sprint(err), errWrongProof.Error()) {
		return errors.Join(errors.New("a wrong proof has not been refused"), err)
	}
	return nil
}

func TestRepeatedClaimsTellNoMoreOfTheFirstBytes(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, false)
	conns := n.connectPassively()
	Check(t, converse(conns, 100))
	l, cut := n.relayedLink(passOn)
	defer cut()
	wantRefusal := func(length int) {
		t.Helper()
		if err := claimFalsely(l, conns[0], length, false); !strings.Contains(fmt.Sprint(err), errFalseClaims.Error()) {
			t.Errorf("a claim that asks for %d bytes gives %v", length, err)
		}
	}
	for _, length := range []int{2, 1, 2, 3, 1, 3, 0} {
		Check(t, claimFalsely(l, conns[0], length, false))
	}
	for length := 4; length <= 64; length++ {
		wantRefusal(length)
	}
	for length := range maxFalseClaims {
		Check(t, claimFalsely(l, conns[0], length, true))
	}
	wantRefusal(0)
	wantRefusal(1)
}

// A process that shows a false card could otherwise guess at a few bytes again and again.
func TestADialerRepeatsNoChallengeThatGotAWrongProof(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, false)
	conns := n.connectPassively()
	var asked atomic.Int64
	l, cut := n.relayedLink(func(m *message, to *wire) {
		var c claim
		if m.decodes(stepClaim, &c) {
			asked.Store(int64(c.Challenge.Length))
			c.Challenge.Length = 0
			m.Body = Must(json.Marshal(c))
		}
		passOn(m, to)
	})
	defer cut()
	for read := range int64(2 * maxLengths) {
		Check(t, converse(conns, 1))
		if err := l.claim(conns[0], claimOptions{}); !errors.Is(err, errWrongProof) || asked.Load() != read+1 {
			t.Fatalf("a claim asks for %d bytes of %d, and gives %v", asked.Load(), read+1, err)
		}
	}
}

func TestALateAnswerIsTheReasonWhateverTheRivalsSay(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, false)
	silent, cut := n.relayedLink(func(*message, *wire) {})
	defer cut()
	done := make(chan struct{})
	close(done)
	late, unreachable := neighbour.Found{}, neighbour.Found{}
	unreachable.Owner[0]++
	links := &n.dialer.links
	links.mu.Lock()
	links.calls[late] = &call{done: done, link: silent}
	links.calls[unreachable] = &call{done: done, err: syscall.ECONNREFUSED}
	links.mu.Unlock()
	j := n.connectPassively()[0].dialer
	if _, err := j.tryAll(&route{found: []neighbour.Found{late, unreachable}}, 0); !errors.Is(err, errNoAnswer) {
		t.Error("the join has failed with", err)
	}
}
