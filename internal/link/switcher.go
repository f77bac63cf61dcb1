package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/ringbuf"
)

// A switcher makes every change of path, on the link's own goroutine. It never waits for
// a sender or receiver that is between calls. The first choice of a path, the growth of a
// ring, a drain and the close are all rounds, in which both ends take the same steps:
//
//	proposal        what this end wants; the stronger want wins
//	offer, verdict  for each back end that both have, until one works
//	marker          "my old path ended here", unless the path stays as it is
//
// Each end sends its step before it waits for the peer's, and both draw the same
// conclusion from the two. So it does not matter which end begins, or whether both do.
//
// A link on TCP holds another round when its back ends change, or when its retrier finds
// that a shortage at this end has passed. Each such round renews the reason at both ends.
type switcher struct {
	// These never change.
	parts
	leader  bool
	sender  *Sender
	inbox   *inbox
	letters *letters
	wants   chan want     // asks for a round in which this end wants that
	news    chan struct{} // says that the back ends have changed

	hasMapped atomic.Bool // see Link.NoteMapping

	// These belong to the link's goroutine, once there is one.
	transport *transport
	want      want
	tried     uint64 // the generation of the back ends in which rings were last asked for
	retrier   retrier
}

// A want is what an end asks of a round. Its values are part of the protocol.
type want uint8

const (
	wantRings want = iota
	wantTCP
	wantClose
)

// A proposal repeats the back ends in every round, because a guest may have moved.
type proposal struct {
	Want         want       `json:"want"`
	Require      bool       `json:"require,omitempty"`
	NeedsRings   bool       `json:"fixed,omitempty"` // even through a drain
	RingVersions []int      `json:"ring_versions"`
	Backends     []identity `json:"backends"`
	Unavailable  string     `json:"lacks,omitempty"` // with wantTCP, the reason for that
	// These are set only in the first round: the number of letters that the sender has posted,
	// whether it has mapped an area of the peer's, and whether a drain has taken its pages away.
	Letters uint64 `json:"letters,omitempty"`
	Mapped  bool   `json:"mapped,omitempty"`
	Drained bool   `json:"drained,omitempty"`
}

type identity struct {
	Kind   grant.Kind     `json:"kind"`
	Scope  [16]byte       `json:"scope"`
	Domain grant.DomainID `json:"domain"`
}

// reaches reports whether two ends can try to share pages through these back ends.
func (id identity) reaches(peer identity) bool { return id.Kind == peer.Kind && id.Scope == peer.Scope }

type marker struct {
	// Position is the end of the sender's last record in the old ring, if there was one.
	Position ringbuf.Position `json:"position"`
}

// run holds rounds over a transport until the link must end, and returns the cause.
func (s *switcher) run(t *transport) error {
	s.transport = t
	if err := s.round(nil); err != nil {
		return err
	}
	s.life.enter(Open)
	for {
		if err := s.serveNext(); err != nil {
			return err
		}
	}
}

// serveNext waits for one thing that may call for a round, and holds that round.
func (s *switcher) serveNext() error {
	if health := s.life.backend.Load().Health(); errors.Is(health, grant.ErrLost) {
		return health
	} else if s.backendsChanged() {
		return s.round(nil)
	}
	select {
	case <-s.news:
		return nil
	case step := <-s.transport.steps:
		return s.round(step)
	case s.want = <-s.wants:
		return s.round(nil)
	case <-s.retrier.due:
		return s.retry()
	case <-s.sender.full:
		defer s.fast.Switching.Store(0)
		if current := s.transport.rings; current != nil && s.nextRingSize() > current.Size {
			return s.round(nil)
		}
		return nil
	case <-s.life.ctx.Done():
		return context.Cause(s.life.ctx)
	}
}

// backendsChanged reports whether the rings are being drained, or new ones are worth a try.
func (s *switcher) backendsChanged() bool {
	if s.transport.rings != nil {
		return s.currentWant() != s.want
	}
	return s.want == wantRings && s.cfg.Backends.Generation() != s.tried
}

// currentWant is the link's own want, or TCP while the back end of its rings is drained.
func (s *switcher) currentWant() want {
	if s.life.backend.Load().Health() != nil && !s.cfg.needsRings() {
		return max(s.want, wantTCP)
	}
	return s.want
}

func (s *switcher) nextRingSize() int {
	current := s.transport.rings
	if current == nil {
		return min(rings.FirstSize, s.cfg.RingSize)
	} else if s.fast.MayGrow.Load() == 1 {
		return current.Size // it has not been full
	}
	return s.cfg.Policy.Growth.Next(current.Size, s.cfg.RingSize, current.Backend.Space())
}

// round holds one round. first is the peer's first step if the peer has begun, or else nil.
func (s *switcher) round(first frame.Frame) error {
	s.fast.Switching.Store(1)
	defer s.fast.Switching.Store(0)
	backends := s.cfg.Backends.Acquire()
	defer backends.Close()
	n := negotiation{transport: s.transport, leader: s.leader, backends: backends, own: s.propose(backends)}
	if n.own.Want == wantRings {
		s.tried = backends.Generation
		// The size is chosen now, because the peer's new ring would hide the free space.
		n.ringSize = s.nextRingSize()
	}
	s.transport.conn.Send(frame.Proposal, encodeStep(n.own))
	var err error
	if first == nil {
		err = s.transport.recvStep(frame.Proposal, &n.peer)
	} else {
		err = decodeStep(first, frame.Proposal, &n.peer)
	}
	if err == nil && s.life.is(Negotiating) {
		err = s.letters.settle(n.peer.Letters)
	}
	if err != nil {
		return err
	}
	switch max(n.own.Want, n.peer.Want) {
	case wantRings:
		return s.upgrade(&n)
	case wantTCP:
		// RequireShared lets rings be withdrawn, but does not let a link start without them.
		if s.cfg.needsRings() || s.cfg.RequireShared && s.life.is(Negotiating) {
			return fmt.Errorf("%w: the peer asks for TCP", ErrNotShared)
		}
		s.retrier = retrier{} // The end that wants TCP begins the next round.
		return s.move(TCP, nil, n.explain(n.own.whyTCP(), n.peer.whyTCP()).why)
	case wantClose:
		return s.close()
	}
	return frame.Errorf("a proposal of unknown kind %d", n.peer.Want)
}

func (s *switcher) propose(backends *pool.Ref) proposal {
	p := proposal{
		Want: s.currentWant(), Require: s.cfg.RequireShared, NeedsRings: s.cfg.needsRings(),
		RingVersions: []int{ringbuf.Version}, Unavailable: cmp.Or(s.cfg.Unavailable, backends.Unavailable),
	}
	if s.want == wantTCP {
		p.Unavailable = tcpChosen
	} else if p.Want == wantTCP {
		p.Unavailable = s.life.backend.Load().Health().Error()
	}
	if s.life.is(Negotiating) {
		p.Letters = s.letters.sent.Load()
		p.Mapped = s.hasMapped.Load()
		p.Drained = s.letters.drained() || backends.Drained || errors.Is(backends.Health(), grant.ErrDrained)
	}
	for _, backend := range backends.List {
		p.Backends = append(p.Backends, identity(backend.Identity()))
	}
	return p
}

// leavesSharedMemory reports whether a drain is moving the two ends off shared memory, although
// this is their first round. That is no start on TCP, which RequireShared would forbid.
func (n *negotiation) leavesSharedMemory() bool {
	haveShared := n.own.Letters+n.peer.Letters > 0 || n.own.Mapped || n.peer.Mapped
	return haveShared && (n.own.Drained || n.peer.Drained)
}

// tcpChosen is the reason of an end that has nothing against rings but its own want.
const tcpChosen = "TCP was chosen for this link"

// whyTCP is empty unless the proposal asks for TCP.
func (p proposal) whyTCP() string {
	if p.Want != wantTCP {
		return ""
	}
	return cmp.Or(p.Unavailable, tcpChosen)
}

func (s *switcher) upgrade(n *negotiation) error {
	defer n.close()
	next, failure, err := n.run()
	if next != nil {
		s.retrier = retrier{}
	} else if s.transport.rings == nil {
		s.retrier.expect(n.shortages)
	}
	switch {
	case err != nil:
		return err
	case next != nil:
		return s.move(Shared, next, fmt.Sprintf("the two share pages through the %v back end", next.Backend.Identity().Kind))
	case s.transport.rings != nil:
		return nil // the old rings will do
	case !s.life.is(Negotiating), n.leavesSharedMemory():
		return s.move(TCP, nil, failure.why) // the link was on TCP or is drained, and now knows why
	case n.own.Require || n.peer.Require:
		return fmt.Errorf("%w: %s", ErrNotShared, failure.why)
	}
	if failure.warning != "" && s.cfg.Warn != nil {
		s.cfg.Warn(fmt.Sprintf("using TCP to %s: %s", s.life.peer, failure.warning))
	}
	return s.move(TCP, nil, failure.why)
}

// move changes the path: first for sending, and then, at the peer's marker, for receiving.
// It takes over next, which is nil unless the path is Shared.
func (s *switcher) move(to Path, next *rings.Pair, why string) error {
	s.sender.stopSending()
	s.sender.startSending(to, next, why)
	if err := s.followMarker(to, next); err != nil {
		s.sender.stopSending()
		next.Close()
		return err
	}
	s.transport.rings.Close()
	s.transport.rings = next
	if next == nil {
		s.life.backend.Store(nil)
	} else {
		s.life.backend.Store(next.Ref)
	}
	return nil
}

// followMarker waits for the end of the peer's old path, and puts what is left on that
// path ahead of all that follows.
func (s *switcher) followMarker(to Path, next *rings.Pair) error {
	var end marker
	if err := s.transport.recvStep(frame.Marker, &end); err != nil {
		return err
	}
	s.transport.stopReceiving()
	if s.transport.rings != nil {
		saved, err := copyUnread(&s.fast.Reader)
		if err != nil {
			return err
		}
		if reached := s.fast.Reader.Position(); reached != end.Position {
			return fmt.Errorf("%w: its records end at %#x, but the writer stopped at %#x", ringbuf.ErrCorrupt, reached, end.Position)
		}
		s.inbox.addSaved(saved)
	}
	return s.inbox.start(to, next)
}
