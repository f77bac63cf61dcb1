package xen

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/memmap"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
)

// lifeState is the word at lifeOffset of a joined offer.
//
//	zero --Join--> alive --Close--> left
//	                 |
//	                 +--the kernel clears the low byte--> dead
type lifeState uint64

const (
	lifeOffset = shm.PageSize - 64

	lifeAlive lifeState = 0x101
	lifeDead  lifeState = 0x100
	lifeLeft  lifeState = 0x200
)

func lifeWord(p shm.Pages) *atomic.Uint64 { return &memmap.Words(p.Bytes())[lifeOffset/8] }

// Events are two event channels, one from each ticket. One carries wake-ups
// in both directions. The other carries only deaths, so that wake-ups never
// wake the goroutine that listens for those.
type Events struct {
	*sleeper
	own    *offer
	peer   *mappedOffer
	deaths *sysxen.Monitor // nil if the peer had gone before Join

	// The back end's lock guards these.
	gone   func(error) // nil once called
	closed bool
}

func (b *Backend) Join(own, peer shm.Pages, gone func(error)) (shm.Events, error) {
	o, _ := own.(*offer)
	v, _ := peer.(*mappedOffer)
	if o == nil || v == nil || o.backend != b || v.backend != b || o.reader != v.entry.owner || o.stamp == v.entry.stamp {
		return nil, errors.New("cannot join: it takes an offer to a peer and one from that peer, both through this back end")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return nil, shm.ErrClosed
	case !b.offers[o] || !b.mapped[v] || o.events != nil || v.events != nil:
		return nil, errors.New("cannot join pages that are closed, or were joined before")
	}
	theirs, err := b.connect(v)
	if err != nil {
		return nil, err
	}
	// Both ends choose alike, since each knows both stamps.
	wakes, deaths := o.channel, theirs
	if theirs != nil && o.stamp > v.entry.stamp {
		wakes, deaths = deaths, wakes
	}
	e := &Events{sleeper: &sleeper{channel: wakes}, own: o, peer: v, gone: gone}
	o.channel = nil
	o.events = e
	v.events = e
	if deaths != nil {
		if err := e.listen(deaths); err != nil {
			return nil, errors.Join(fmt.Errorf("cannot ask for notice of this process's death: %w", err), e.close())
		}
		b.presence.watch(e)
	}
	e.checkProcess()
	return e, nil
}

// connect binds the port in a peer's ticket. It returns nil if the peer has
// joined and is already gone or has left: what it wrote is still worth reading.
func (b *Backend) connect(v *mappedOffer) (c *sysxen.Channel, err error) {
	ended := func() bool {
		life := lifeState(lifeWord(v).Load())
		return life == lifeLeft || life == lifeDead
	}
	// The number of a port that the peer has closed may be another's. So look
	// before binding it, and again afterwards.
	err = b.peers.checkOffered(v.entry)
	if err == nil && !ended() {
		c, err = sysxen.Connect(v.entry.owner, v.port)
		if err != nil {
			err = explainRefusal(err, b.self, v.entry.owner)
		} else {
			err = b.peers.checkOffered(v.entry)
		}
	}
	switch {
	case ended():
		return nil, closeIfOpen(c)
	case errors.Is(err, shm.ErrElsewhere):
		err = shm.Explain(shm.ErrStale, "the peer in domain %d closed its pages, or died, before they were joined", v.entry.owner)
	case err == nil:
		return c, nil
	}
	return nil, errors.Join(err, closeIfOpen(c))
}

// listen takes over the channel, to tell of this end's death and hear of the peer's.
// Its goroutine ends when the events are closed.
func (e *Events) listen(c *sysxen.Channel) error {
	e.deaths = c.Monitor()
	if err := e.own.grant.Arm(lifeOffset, c.Port); err != nil {
		return err
	}
	lifeWord(e.own).Store(uint64(lifeAlive))
	go func() {
		for e.deaths.Wait() == nil {
			e.own.backend.mu.Lock()
			e.checkProcess()
			e.own.backend.mu.Unlock()
		}
	}()
	return nil
}

// checkProcess reports the peer's death if its kernel has.
func (e *Events) checkProcess() {
	if !e.closed && lifeState(lifeWord(e.peer).Load()) == lifeDead {
		e.report(fmt.Errorf("the peer's process in domain %d has died", e.own.reader))
	}
}

// checkGuest reports the end of the peer's guest, given whether a guest with
// its domain ID is present.
func (e *Events) checkGuest(present bool) {
	e.checkProcess()
	if e.closed {
		return
	}
	// A later guest with the same ID does not list the offer. A peer that leaves
	// says so before it stops listing it, hence the order.
	replaced := present && e.own.backend.peers.withdrawn(e.peer.entry)
	life := lifeState(lifeWord(e.peer).Load())
	if (!present && life != lifeLeft) || (replaced && life == lifeAlive) {
		e.report(shm.Explain(shm.ErrGuestGone, "the peer's guest, domain %d, was destroyed or has left this host", e.own.reader))
	}
}

func (e *Events) report(why error) {
	if gone := e.gone; gone != nil {
		e.gone = nil
		go func() {
			gone(why)
			e.Interrupt()
		}()
	}
}

func (e *Events) Close() error {
	e.own.backend.mu.Lock()
	defer e.own.backend.mu.Unlock()
	return e.close()
}

func (e *Events) close() error {
	if e.closed {
		return nil
	}
	e.closed = true
	lifeWord(e.own).Store(uint64(lifeLeft))
	return errors.Join(e.own.grant.Disarm(lifeOffset), closeIfOpen(e.deaths), e.stop(), e.own.backend.presence.unwatch(e))
}

// retryDelay is how long a wait takes that has failed.
const retryDelay = 20 * time.Millisecond

// A sleeper sends and awaits wake-ups, until it is stopped. It does without the back end's lock.
type sleeper struct {
	channel *sysxen.Channel
	stopped atomic.Bool
	inUse   sync.RWMutex // keeps the descriptor open under its users
}

// enter reports whether the channel may be used until s.inUse.RUnlock.
func (s *sleeper) enter() bool {
	// Only stop takes the lock for writing, and nobody should queue behind it.
	if !s.inUse.TryRLock() {
		return false
	}
	if s.stopped.Load() {
		s.inUse.RUnlock()
		return false
	}
	return true
}

func (s *sleeper) Wake() {
	if s.enter() {
		s.channel.Signal()
		s.inUse.RUnlock()
	}
}

func (s *sleeper) Wait() { s.sleep((*sysxen.Channel).Wait) }

// Park is Wait for a goroutine that is in no hurry: it never keeps its thread.
func (s *sleeper) Park() { s.sleep((*sysxen.Channel).Park) }

func (s *sleeper) sleep(wait func(*sysxen.Channel) error) {
	if !s.enter() {
		return
	}
	defer s.inUse.RUnlock()
	if wait(s.channel) != nil {
		// Callers look again and come back, which must not become a spin.
		time.Sleep(retryDelay)
	}
}

func (s *sleeper) Interrupt() { s.channel.Interrupt() }

// stop ends any Wait and closes the channel. Call it once.
func (s *sleeper) stop() error {
	s.stopped.Store(true)
	s.Interrupt()
	s.inUse.Lock()
	defer s.inUse.Unlock()
	return s.channel.Close()
}
