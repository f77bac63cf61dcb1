package measure

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/xensock/xensock/grant"
)

// A Link is the transport under test. It also carries the orders.
type Link interface {
	Transport
	Route() Route
}

// A Route is how a link's bytes have gone so far.
type Route struct {
	Shared, TCP uint64 // bytes, in both directions
	Why         string
}

// An End is what one process brings to a run. The context of the run must end
// when the peer dies: waiting for a flag does not show that.
type End struct {
	Link Link
	// Addrs returns where a plain TCP server may listen. Only the follower calls it.
	Addrs func() ([]netip.AddrPort, error)
	// Backend opens another of the kind that the link uses.
	Backend func() (grant.Backend, error)
}

// A Contender is one of the things that are timed.
type Contender string

// The contenders.
const (
	Xensock Contender = "xensock"
	TCP     Contender = "tcp"
	Unix    Contender = "unix"
	Floor   Contender = "floor"
)

const (
	version = 1
	maxNote = 1 << 16
)

// A hello opens a run. Only the leader's Verify and Compare count.
type hello struct {
	Version         int
	Verify, Compare bool
	Machine         Machine
	Boot            [16]byte
}

// An order is for one burst, between two timings of the floor if there is one.
// An order with no contender ends the run.
type order struct {
	Contender Contender
	Burst     burst
}

// An outcome answers an order, or a step of the set-up.
type outcome struct{ Error string }

func outcomeOf(err error) outcome {
	if err == nil {
		return outcome{}
	}
	return outcome{err.Error()}
}

// A session is one end of a run.
type session struct {
	End
	exchanger
	leads      bool
	own, peer  hello
	contenders []Contender
	transports map[Contender]Transport
	floor      *floor // nil if it is left out
	unmapPeer  func() // the first step in giving up the floor's pages
	leftOut    []LeftOut
	cleanups   []func()
}

// open meets the peer. The plan is nil at the follower.
func (s *session) open(ctx context.Context, plan *Plan) (err error) {
	s.leads, s.unmapPeer = plan != nil, func() {}
	s.contenders, s.transports = []Contender{Xensock}, map[Contender]Transport{Xensock: s.Link}
	if s.own, err = newHello(plan); err != nil {
		return err
	}
	if s.peer, err = swap(s, s.own); err != nil {
		return err
	} else if s.peer.Version != version {
		return fmt.Errorf("the peer speaks version %d of xsbench's protocol, and this end %d: install the same release at both", s.peer.Version, version)
	}
	deciding := s.peer
	if s.leads {
		deciding = s.own
	}
	if deciding.Verify {
		s.content = newContent(s.leads)
	}
	if !deciding.Compare {
		return nil
	}
	for _, rival := range []struct {
		name Contender
		add  func(context.Context) error
	}{{TCP, s.addTCP}, {Unix, s.addUnix}, {Floor, s.addFloor}} {
		var why unavailable
		if err := rival.add(ctx); errors.As(err, &why) {
			s.leftOut = append(s.leftOut, LeftOut{rival.name, string(why)})
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *session) onClose(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

func (s *session) close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

// unavailable is the reason for which both ends leave a contender out.
type unavailable string

func (u unavailable) Error() string { return string(u) }

// agree tells the peer how a step of the set-up went. If it failed at either
// end, both get unavailable.
func (s *session) agree(own error) error {
	peer, err := swap(s, outcomeOf(own))
	switch {
	case err != nil:
		return err
	case own != nil:
		return unavailable(own.Error())
	case peer.Error != "":
		return unavailable(fmt.Sprintf("on %s: %s", s.peer.Machine.Host, peer.Error))
	}
	return nil
}

func swap[T any](s *session, own T) (peer T, err error) {
	if !s.leads {
		if err := s.hear(&peer); err != nil {
			return peer, err
		}
		return peer, s.tell(own)
	}
	if err := s.tell(own); err != nil {
		return peer, err
	}
	err = s.hear(&peer)
	return peer, err
}

// tell sends a note: its length, and then JSON.
func (s *session) tell(note any) error {
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}
	if err := s.Link.Send(binary.BigEndian.AppendUint32(nil, uint32(len(text)))); err != nil {
		return err
	}
	return s.Link.Send(text)
}

func (s *session) hear(note any) error {
	var header [4]byte
	if err := s.Link.Recv(header[:]); err != nil {
		return err
	}
	length := binary.BigEndian.Uint32(header[:])
	if length == 0 || length > maxNote {
		return fmt.Errorf("the peer is not xsbench, or its messages are damaged: it announces a note of %d bytes", length)
	}
	text := make([]byte, length)
	if err := s.Link.Recv(text); err != nil {
		return err
	}
	if err := json.Unmarshal(text, note); err != nil {
		return fmt.Errorf("the peer is not xsbench, or its messages are damaged: %w", err)
	}
	return nil
}
