// Package rings sets up a link's pair of rings: it sizes and offers this end's pages, and
// maps the peer's and proves that they are the pages meant. It sends nothing itself.
package rings

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/sys/memmap"
	"github.com/xensock/xensock/ringbuf"
)

// Each end offers one page of state, followed by its sending ring. That page starts with
// a random value, and its end is left to the back end.
const (
	ProofSize    = 16
	WriterOffset = 1 * ringbuf.StateSize
	readerOffset = 2 * ringbuf.StateSize
	wordsOffset  = 4 * ringbuf.StateSize
	wordsEnd     = 5 * ringbuf.StateSize
	DataOffset   = grant.PageSize
)

// An Offer tells the peer how to map this end's pages, or why there are none.
type Offer struct {
	Refusal string       `json:"refusal,omitempty"`
	Size    int          `json:"size,omitempty"` // of the ring
	Ticket  grant.Ticket `json:"ticket,omitempty"`
	Proof   []byte       `json:"proof,omitempty"`
	// Movable asks for guarded rings, because this end's pages can be replaced.
	Movable bool `json:"movable,omitempty"`
}

// A Pair is the two rings of one round. Its user sets the
// first four fields, and then calls Offer and Accept.
type Pair struct {
	Backend grant.Backend
	Ref     *pool.Ref      // keeps Backend open
	Via     grant.Identity // the peer's identity in Backend
	Size    int            // of the sending ring

	In, Out ringbuf.Memory
	Events  grant.Events // nil if the back end has none

	own, peer grant.Pages
	proofs    [2][]byte // the random values with which own and peer start
	counted   *Budget   // nil unless the sending ring counts as a large one
	movable   bool      // as in this end's offer
	guards    guards
	clears    uint64 // counts the calls of Clear
}

// Offer gets pages for the sending ring. If space is short it lowers Size, but not below
// that of old, which is the pair to be replaced and may be nil.
func (p *Pair) Offer(old *Pair, budget *Budget) (Offer, error) {
	if p.Via.Kind == grant.Local {
		if err := checkLocalDescriptors(); err != nil {
			return Offer{}, err
		}
	}
	least := MinSize
	if old != nil {
		least = old.Size
	}
	for ; ; p.Size /= 2 {
		pages, ticket, err := p.Backend.Offer(p.Via, DataOffset+p.Size)
		if errors.Is(err, grant.ErrNoSpace) && p.Size > least {
			continue
		} else if err != nil {
			return Offer{}, err
		}
		// Other links may have grown since the size was chosen.
		if old != nil && p.Size > least && p.overgrown(old) {
			pages.Close()
			continue
		}
		p.own = pages
		if budget.rations(p.Size) {
			p.counted = budget
			budget.large.Add(1)
		}
		proof := make([]byte, ProofSize)
		rand.Read(proof)
		copy(pages.Bytes(), proof)
		p.proofs[0] = proof
		wordAt(pages, abilityOffset).Store(canGuard)
		p.movable = isMovable(p.Backend)
		return Offer{Size: p.Size, Ticket: ticket, Proof: proof, Movable: p.movable}, nil
	}
}

// checkLocalDescriptors fails before the local back end would. If that ran out half way,
// the peer would wait for its pages, and then take this process for dead.
func checkLocalDescriptors() error {
	// It holds a listener, and a memfd and a connection in each direction.
	const needed = 5
	for range needed {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if advice.Exhausted(err) {
			return fmt.Errorf("sharing pages takes %d free file descriptors for a moment: %w", needed, err)
		} else if err == nil {
			defer unix.Close(fd)
		}
	}
	return nil
}

func (p *Pair) mapOffer(ctx context.Context, o Offer) (grant.Pages, error) {
	if mapper, ok := p.Backend.(shm.ContextMapper); ok {
		return mapper.MapContext(ctx, p.Via, o.Ticket, DataOffset+o.Size)
	}
	return p.Backend.Map(p.Via, o.Ticket, DataOffset+o.Size)
}

// Accept maps the peer's offer, and looks for the peer's random value in it. If the back
// end can tell that the peer has died, it later calls peerDied. A pair for which that is
// nil has no Events.
func (p *Pair) Accept(ctx context.Context, o Offer, peerDied func(error)) error {
	if err := ringbuf.CheckSize(o.Size); err != nil || o.Size < MinSize {
		return fmt.Errorf("the peer offers a ring of %d bytes, which is no valid size", o.Size)
	}
	if len(o.Proof) != ProofSize || bytes.HasPrefix(p.own.Bytes(), o.Proof) {
		return errors.New("the peer's offer has no random value of its own")
	}
	pages, err := p.mapOffer(ctx, o)
	if err != nil {
		return fmt.Errorf("cannot map the peer's pages: %w", err)
	}
	p.peer = pages
	own, peer := p.own.Bytes(), p.peer.Bytes()
	// This is read before the random values, which then vouch for it.
	peerCanGuard := wordAt(p.peer, abilityOffset).Load() == canGuard
	if !bytes.HasPrefix(peer, o.Proof) {
		return fmt.Errorf("%w: the %v back end's pages are not the peer's (was the region or the guest copied?)", grant.ErrElsewhere, p.Via.Kind)
	}
	p.proofs[1] = o.Proof
	if o.Movable || p.movable && peerCanGuard {
		if !bytes.HasPrefix(own, p.proofs[0]) {
			return ringbuf.ErrReplaced
		}
		p.guards = p.newGuards()
		p.guards.setMark()
	}
	p.Out = ringbuf.Memory{Data: own[DataOffset:], Writer: own[WriterOffset:], Reader: peer[readerOffset:]}
	p.In = ringbuf.Memory{Data: peer[DataOffset:], Writer: peer[WriterOffset:], Reader: own[readerOffset:]}
	// This checks the memory, and publishes the reader's position before the peer looks at it.
	if err := errors.Join(p.InitWriter(new(ringbuf.Writer)), p.InitReader(new(ringbuf.Reader))); err != nil {
		return err
	}
	if notifier, ok := p.Backend.(grant.Notifier); ok && peerDied != nil {
		p.Events, err = notifier.Join(p.own, p.peer, peerDied)
	}
	return err
}

// OwnWords returns the words of this end's page of state that the rings leave to their
// user. It needs a successful Offer.
func (p *Pair) OwnWords() []atomic.Uint64 {
	return memmap.Words(p.own.Bytes())[wordsOffset/8 : wordsEnd/8]
}

// PeerWords returns the peer's OwnWords, which are read-only. It needs a successful Accept.
func (p *Pair) PeerWords() []atomic.Uint64 {
	return memmap.Words(p.peer.Bytes())[wordsOffset/8 : wordsEnd/8]
}

// Intact reports whether both ends' pages still start with their random values.
func (p *Pair) Intact() bool {
	return p.MayWrite() && bytes.HasPrefix(p.own.Bytes(), p.proofs[0]) && bytes.HasPrefix(p.peer.Bytes(), p.proofs[1])
}

// Clear makes this end's ring and words as good as new. The peer must not be using them, and
// must clear its own before the pair is used again. Pages that were replaced are left alone.
func (p *Pair) Clear() {
	for page := range slices.Chunk(p.Out.Data, grant.PageSize) {
		if p.MayWrite() {
			clear(page)
		}
	}
	if !p.MayWrite() {
		return
	}
	clear(p.own.Bytes()[WriterOffset:wordsEnd])
	p.clears++
	if p.IsGuarded() {
		p.guards = p.newGuards()
		p.guards.setMark()
	}
}

// Close gives up this end's use of the pages, and is called once. A peer that is only
// paused can go on using them. A nil Pair has nothing to close.
func (p *Pair) Close() {
	if p == nil {
		return
	}
	if p.counted != nil {
		p.counted.large.Add(-1)
	}
	for _, part := range []io.Closer{p.Events, p.own, p.peer} {
		if part != nil {
			part.Close()
		}
	}
	p.Ref.Close()
}
