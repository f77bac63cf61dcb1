package measure

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
)

// A floor measures the least that any transport must do: each end writes a number in a page of
// its own, and waits to see it in the other's. A nil floor is one that was left out. It does
// nothing, and takes no time.
type floor struct {
	own, peer *atomic.Uint64
	turn      uint64
	misses    int // waits in a row that ended only after yielding the core
}

const (
	// lastTurn, added to a turn, ends a timing.
	lastTurn  = 1 << 63
	floorTime = 200 * time.Microsecond
	// floorSpins outlast a trip between any two cores.
	floorSpins = 1 << 11
	// After sharedCoreMisses misses the two ends probably share a core, and then only
	// one turn in spinEvery spins.
	sharedCoreMisses, spinEvery = 4, 16
)

// lead returns the time one way, in ns, and about how many round trips it made.
// That is the median of short batches: in a mean, one interrupt would raise the
// floor and flatter whatever is compared with it.
func (f *floor) lead(ctx context.Context, clock time.Duration) (ns float64, trips int, err error) {
	if f == nil {
		return 0, 0, nil
	}
	// The follower may be some time in coming.
	if err := f.bounce(ctx, 2, 0); err != nil {
		return 0, 0, err
	}
	var batches []float64
	for start, batch := now(), 2; len(batches) < 3 || now()-start < floorTime; trips += batch {
		from := now()
		if err := f.bounce(ctx, batch, 0); err != nil {
			return 0, 0, err
		}
		if elapsed := now() - from; elapsed > 2*clockShare*clock {
			batches = append(batches, float64(elapsed)/float64(2*batch))
		} else {
			batch *= 2
		}
	}
	slices.Sort(batches)
	return batches[len(batches)/2], trips, f.bounce(ctx, 1, lastTurn)
}

func (f *floor) bounce(ctx context.Context, trips int, last uint64) error {
	for range trips {
		f.turn++
		f.own.Store(f.turn | last)
		if _, err := f.await(ctx); err != nil {
			return err
		}
	}
	return nil
}

// follow is the other end of lead.
func (f *floor) follow(ctx context.Context) error {
	if f == nil {
		return nil
	}
	for {
		f.turn++
		seen, err := f.await(ctx)
		if err != nil {
			return err
		}
		f.own.Store(seen)
		if seen&lastTurn != 0 {
			return nil
		}
	}
}

// await waits for the peer's flag to show this turn.
func (f *floor) await(ctx context.Context) (uint64, error) {
	spins := floorSpins
	if f.misses >= sharedCoreMisses && f.turn%spinEvery != 0 {
		spins = 1
	}
	f.misses++
	for yields := 0; ; yields++ {
		for range spins {
			if seen := f.peer.Load(); seen&^lastTurn == f.turn {
				if yields == 0 {
					f.misses = 0
				}
				return seen, nil
			}
		}
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		if yields < 1<<14 {
			// The peer may be waiting for this very core. Go's own scheduler gets
			// its turn by preemption.
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		} else {
			time.Sleep(time.Millisecond)
		}
	}
}

// A pageOffer lets the peer map this end's flag.
type pageOffer struct {
	Ticket grant.Ticket
	Proof  [16]byte // what the page begins with
}

// addFloor has each end offer the other one page.
func (s *session) addFloor(context.Context) error {
	backend, failure := s.Backend()
	if failure == nil {
		// That closes the pages too.
		s.onClose(func() { backend.Close() })
	}
	if err := s.agreeOnStep(failure); err != nil {
		return err
	}
	peer, err := exchange(s, backend.Identity())
	if err != nil {
		return err
	}

	var offer pageOffer
	rand.Read(offer.Proof[:])
	own, ticket, failure := backend.Offer(peer, grant.PageSize)
	if err := s.agreeOnStep(failure); err != nil {
		return err
	}
	copy(own.Bytes(), offer.Proof[:])
	offer.Ticket = ticket
	if offer, err = exchange(s, offer); err != nil {
		return err
	}

	mapped, failure := backend.Map(peer, offer.Ticket, grant.PageSize)
	if failure == nil && !bytes.HasPrefix(mapped.Bytes(), offer.Proof[:]) {
		failure = errors.New("the page that was mapped is not the peer's")
	}
	if err := s.agreeOnStep(failure); err != nil {
		return err
	}
	s.floor = &floor{own: flagIn(own), peer: flagIn(mapped)}
	s.unmapPeer = func() { mapped.Close() }
	return nil
}
