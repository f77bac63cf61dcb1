package grant

import (
	"errors"
	"slices"
	"time"
)

// When a grant is freed while the peer has it mapped, Linux stops counting it
// against gntalloc's limit, but takes such entries back into the grant table at
// only ten a second. Links that come and go would fill the table, and starve the
// disk and network drivers. So a joined offer lingers after Close, still in the
// ledger, until the peer's index shows that the peer has unmapped it.

const (
	xenFirstSweep = 10 * time.Millisecond
	xenLastSweep  = time.Second
	// xenCloseGrace is how long a closing back end waits for peers that are
	// closing too, as at the end of a job.
	xenCloseGrace = 200 * time.Millisecond
)

// mappedByPeer reports whether the peer may still map a joined offer. Everything
// in this file needs b.mu.
func (b *xenBackend) mappedByPeer(o *xenOffer) bool {
	flags, err := b.lookUp(o.events.peer.entry)
	return !errors.Is(err, ErrElsewhere) && flags&xenUnmapped == 0
}

func (b *xenBackend) freeOrLinger(o *xenOffer) error {
	if !b.mappedByPeer(o) {
		return b.free(o.grant)
	}
	b.lingering = append(b.lingering, o)
	if b.sweeper == nil {
		b.sweepAfter(xenFirstSweep)
	}
	return nil
}

// sweep frees the offers that need linger no more.
func (b *xenBackend) sweep() {
	b.lingering = slices.DeleteFunc(b.lingering, func(o *xenOffer) bool {
		if b.mappedByPeer(o) {
			return false
		}
		_ = b.free(o.grant) // its Close has returned, so there is nobody to tell
		return true
	})
}

func (b *xenBackend) sweepAfter(delay time.Duration) {
	b.sweeper = time.AfterFunc(delay, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.sweeper = nil
		b.sweep()
		if len(b.lingering) > 0 {
			b.sweepAfter(min(2*delay, xenLastSweep))
		}
	})
}

// endLingering leaves to the kernel what peers still map after the grace.
func (b *xenBackend) endLingering() (err error) {
	if b.sweeper != nil {
		b.sweeper.Stop()
	}
	end := time.Now().Add(xenCloseGrace)
	for b.sweep(); len(b.lingering) > 0 && time.Now().Before(end); b.sweep() {
		time.Sleep(xenFirstSweep)
	}
	for _, o := range b.lingering {
		err = errors.Join(err, b.free(o.grant))
	}
	b.lingering = nil
	return err
}
