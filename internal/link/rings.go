package link

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/ringbuf"
)

// MinRingSize is the smallest ring that a link uses.
const MinRingSize = grant.PageSize

// Each end's offer is one page of state and then its sending ring. The end of
// that page is left to the back end.
const (
	proofSize    = 16 // a random value, at the start
	writerOffset = 1 * ringbuf.StateSize
	readerOffset = 2 * ringbuf.StateSize
	ringOffset   = grant.PageSize
)

// rings are the two offers of one round.
type rings struct {
	backend   grant.Backend
	ref       *pool.Ref      // keeps it open
	via       grant.Identity // the peer's
	own, peer grant.Pages
	events    grant.Events // nil if the back end has none
	in, out   ringbuf.Memory
	size      int  // of the sending ring
	ample     bool // and whether ampleRings counts it
	why       string
}

// close gives up this end's holds. A peer that is only paused keeps its own.
func (r *rings) close() {
	if r == nil {
		return
	}
	if r.ample {
		r.ample = false
		ampleRings.Add(-1)
	}
	for _, part := range []io.Closer{r.events, r.own, r.peer} {
		if part != nil {
			part.Close()
		}
	}
	r.ref.Close()
	r.ref = nil
}

// makeOffer offers a ring of r.size bytes, or a smaller one if space is short.
func (l *Link) makeOffer(r *rings) (offer, error) {
	if admit := l.cfg.admit; admit != nil {
		if err := admit(r.via); err != nil {
			return offer{}, err
		}
	}
	if err := l.checkBacklog(); err != nil {
		return offer{}, err
	}
	if err := registerMembarrier(); err != nil {
		return offer{}, err
	}
	if r.via.Kind == grant.Local {
		if err := checkLocalDescriptors(); err != nil {
			return offer{}, err
		}
	}
	least := MinRingSize
	if l.rings != nil {
		least = l.rings.size
	}
	r.why = fmt.Sprintf("the two share pages through the %v back end", r.backend.Identity().Kind)
	for ; ; r.size /= 2 {
		pages, ticket, err := r.backend.Offer(r.via, ringOffset+r.size)
		if errors.Is(err, grant.ErrNoSpace) && r.size > least {
			continue
		} else if err != nil {
			return offer{}, err
		}
		// Other links may have grown since ringSize looked.
		if l.rings != nil && r.size > least && l.overgrown(r) {
			pages.Close()
			continue
		}
		r.own, r.ample = pages, l.ample(r.size)
		if r.ample {
			ampleRings.Add(1)
		}
		proof := make([]byte, proofSize)
		rand.Read(proof)
		copy(pages.Bytes(), proof)
		return offer{Size: r.size, Ticket: ticket, Proof: proof}, nil
	}
}

// An asker is a back end whose Map waits for the peer's process.
type asker interface {
	MapContext(context.Context, grant.Identity, grant.Ticket, int) (grant.Pages, error)
}

func (r *rings) mapOffer(ctx context.Context, o offer) (grant.Pages, error) {
	if a, ok := r.backend.(asker); ok {
		return a.MapContext(ctx, r.via, o.Ticket, ringOffset+o.Size)
	}
	return r.backend.Map(r.via, o.Ticket, ringOffset+o.Size)
}

// accept maps the peer's offer, and checks that it is the very pages meant.
func (r *rings) accept(ctx context.Context, o offer, gone func(error)) error {
	if err := ringbuf.CheckSize(o.Size); err != nil || o.Size < MinRingSize {
		return fmt.Errorf("the peer offers a ring of %d bytes, which is no valid size", o.Size)
	}
	if len(o.Proof) != proofSize || bytes.HasPrefix(r.own.Bytes(), o.Proof) {
		return errors.New("the peer's offer has no random value of its own")
	}
	pages, err := r.mapOffer(ctx, o)
	if err != nil {
		return fmt.Errorf("cannot map the peer's pages: %w", err)
	}
	r.peer = pages
	own, other := r.own.Bytes(), pages.Bytes()
	if !bytes.Equal(other[:proofSize], o.Proof) {
		return fmt.Errorf("%w: the %v back end's pages are not the peer's (was the region or the guest copied?)", grant.ErrElsewhere, r.via.Kind)
	}
	r.out = ringbuf.Memory{Data: own[ringOffset:], Writer: own[writerOffset:], Reader: other[readerOffset:]}
	r.in = ringbuf.Memory{Data: other[ringOffset:], Writer: other[writerOffset:], Reader: own[readerOffset:]}
	// This also publishes the reader's position, before the peer may look at it.
	if err := errors.Join(new(ringbuf.Writer).Init(r.out), new(ringbuf.Reader).Init(r.in)); err != nil {
		return err
	}
	if notifier, ok := r.backend.(grant.Notifier); ok {
		r.events, err = notifier.Join(r.own, r.peer, gone)
	}
	return err
}
