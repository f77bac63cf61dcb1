//go:build faults

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/test/faults"
)

const (
	socketRing = 128 << 10 // one growth from firstRing
	// overflowPiece fits no ring, but the kernel takes the rest of it unread.
	overflowPiece = socketRing + 32<<10
	// longestPause between two votes keeps a connection busy enough to join.
	longestPause = 20 * time.Millisecond
)

// A socketScript makes the moves of a socket on the tcp network. Its joins happen in the
// background, and only while it is in use.
type socketScript struct {
	script
	socket *socket
}

func (s socketScript) all() move {
	moves := []move{s.e.connect, s.begin(faults.Transfer), s.e.transfer}
	switch {
	case s.Strict:
		moves = append(moves, s.join(), s.growth(), s.refusal(), s.overflow(), s.drain(), s.rejoin())
	case s.Backend == grant.Region:
		moves = append(moves, s.join(), s.growth(), s.overflow(), s.drain(), s.rejoin())
	case s.Backend == grant.Local:
		moves = append(moves, s.join(), s.growth(), s.overflow())
	case s.isUndisturbed() || s.At.Stage == faults.Flood:
		moves = append(moves, s.flood(), s.expectOnePath)
	}
	return inTurn(append(moves, s.closing())...)
}

func (s socketScript) isShared() bool { return s.e.path().shared }

func (s socketScript) join() move {
	return inTurn(s.begin(faults.Join), s.repeatUntil(s.isShared), s.transferOnRings)
}

func (s socketScript) transferOnRings() error {
	before := s.socket.conn.Status()
	if err := s.e.transfer(); err != nil {
		return err
	}
	if now := s.socket.conn.Status(); s.isUndisturbed() && now.SharedBytes.Sent != before.SharedBytes.Sent+piece {
		return fmt.Errorf("a piece has not gone through the ring: %v, and then %v", before, now)
	}
	return nil
}

// growth fills the listener's ring, because that end has to ask for a larger one.
func (s socketScript) growth() move {
	if s.Dials {
		grown := func() bool { return s.hasTaken("after-verdict") }
		return inTurn(s.begin(faults.Growth), s.repeatUntil(grown, s.read(largePiece).times(3)))
	}
	grown := func() bool { return s.e.path().ringSize == socketRing }
	return inTurn(s.begin(faults.Growth), s.repeatUntil(grown, s.write(3*largePiece)))
}

// overflow has both ends write before either reads, so that at least one must go on over TCP.
func (s socketScript) overflow() move {
	var before path
	return inTurn(
		func() error { before = s.e.path(); return nil },
		s.begin(faults.Overflow), s.write(overflowPiece), s.mark("written"),
		s.read(overflowPiece/2), s.mark("half-way"), s.read(overflowPiece/2),
		func() error {
			if now := s.e.path(); s.isUndisturbed() && now.tcpBytes == before.tcpBytes {
				return fmt.Errorf("no byte has gone over TCP: %+v", now)
			}
			return nil
		})
}

// drain has a piece unread in each direction while the rings are given back.
func (s socketScript) drain() move {
	return inTurn(
		s.begin(faults.Drain), s.write(piece), s.onRegion(grant.DrainRegion), s.mark("begun"),
		s.poll(func() bool { return !s.isShared() }), s.mark("left"), s.write(piece), s.read(piece).times(2))
}

// hasLeftRegion reports whether this process has noticed the drain, and closed its back end. Until
// both have, a join can begin whose first steps the return would lack, or whose link the drain would end.
func (s socketScript) hasLeftRegion() bool {
	mappings, err := os.ReadFile("/proc/self/maps")
	must(err)
	return !strings.Contains(string(mappings), s.Region)
}

func (s socketScript) rejoin() move {
	return inTurn(s.poll(s.hasLeftRegion), s.begin(faults.Return), s.onRegion(grant.ResumeRegion), s.repeatUntil(s.isShared))
}

// refusal has the dialer call once more, without the key. That must not harm the first connection.
func (s socketScript) refusal() move {
	if s.Dials {
		return inTurn(s.begin(faults.Refusal), s.dialWithoutKey, s.repeatUntil(func() bool { return true }))
	}
	// After a fault elsewhere, that call may time out before it is refused.
	due := s.isUndisturbed() || s.Victim && s.At.Stage == faults.Refusal
	return inTurn(s.begin(faults.Refusal), s.repeatUntil(func() bool { return !due || s.hasTaken("after-refusal") }))
}

func (s socketScript) dialWithoutKey() error {
	dialer := xensock.Dialer{Config: s.socket.config}
	dialer.Key = nil
	dialer.Net.Timeout = dialer.HandshakeTimeout
	_, err := dialer.Dial(s.Network, s.socket.address)
	if err == nil || s.isUndisturbed() && !errors.Is(err, xensock.ErrRefused) {
		return fmt.Errorf("a dial without the key has given %v", err) //nolint:errorlint // it may be nil, and is no outcome
	}
	return nil
}

func (s socketScript) closing() move {
	if s.Dials {
		return inTurn(s.awaitFault, s.begin(faults.Close), s.read(piece), s.e.awaitEnd, s.write(piece), s.mark("before-close"), s.e.close)
	}
	return inTurn(
		s.awaitFault, s.begin(faults.Close), s.write(piece), s.mark("before-half-close"), s.e.endWriting, s.mark("after-half-close"),
		s.read(piece), s.e.awaitEnd, s.e.close)
}

// repeatUntil keeps the connection in use, with votes and the moves, until both ends are done.
func (s socketScript) repeatUntil(done func() bool, moves ...move) move {
	return func() error {
		for round := time.Duration(0); ; round++ {
			agreed, err := s.vote(done() || s.isBroken())
			if err != nil || agreed {
				return err
			}
			if err := inTurn(moves...)(); err != nil {
				return err
			}
			time.Sleep(min(round*100*time.Microsecond, longestPause))
		}
	}
}

// vote swaps one byte with the peer, and reports whether both have said yes. A yes is the
// byte that was due, and a no is its complement.
func (s socketScript) vote(yes bool) (agreed bool, _ error) {
	ballot := s.next(1)
	if !yes {
		ballot[0] = ^ballot[0]
	}
	writeErr := s.e.write(ballot)
	if writeErr == nil {
		s.sent.Add(1)
	}
	if _, err := s.e.read(ballot); err != nil {
		return false, cmp.Or(writeErr, err)
	}
	if s.check(ballot) == nil {
		return yes, writeErr
	}
	ballot[0] = ^ballot[0]
	return false, cmp.Or(s.check(ballot), writeErr)
}

// poll is await for a change that sends no message.
func (s socketScript) poll(holds func() bool) move {
	return func() error {
		for !s.isBroken() && !holds() {
			time.Sleep(longestPause)
		}
		return nil
	}
}
