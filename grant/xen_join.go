package grant

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/xensock/xensock/internal/sys/xen"
)

// xenLife is the word at xenLifeOffset of a joined offer.
//
//	zero --Join--> alive --Close--> left
//	                 |
//	                 +--the kernel clears the low byte--> dead
type xenLife uint64

const (
	xenLifeOffset = PageSize - 64

	xenAlive xenLife = 0x101
	xenDead  xenLife = 0x100
	xenLeft  xenLife = 0x200
)

func lifeWord(p Pages) *atomic.Uint64 { return &wordsOf(p.Bytes())[xenLifeOffset/wordSize] }

// xenEvents are two event channels, one from each ticket. One carries wake-ups
// in both directions. The other carries only deaths, so that wake-ups never
// rouse the goroutine that listens for those.
type xenEvents struct {
	*xenSleeper
	own  *xenOffer
	peer *xenView

	// The back end's lock guards these.
	gone   func(error) // nil once called
	deaths *xen.Monitor
	closed bool
}

func (b *xenBackend) Join(own, peer Pages, gone func(error)) (Events, error) {
	o, _ := own.(*xenOffer)
	v, _ := peer.(*xenView)
	if o == nil || v == nil || o.backend != b || v.backend != b || o.reader != v.entry.owner || o.stamp == v.entry.stamp {
		return nil, errors.New("cannot join: it takes an offer to a peer and one from that peer, both through this back end")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return nil, errClosed
	case !o.isOpen() || !v.isOpen() || o.events != nil || v.events != nil:
		return nil, errors.New("cannot join pages that are closed, or were joined before")
	}
	theirs, err := b.connect(v)
	if err != nil {
		return nil, err
	}
	wakes, deaths := o.channel, theirs
	if theirs != nil && o.stamp > v.entry.stamp {
		wakes, deaths = deaths, wakes
	}
	e := &xenEvents{xenSleeper: &xenSleeper{channel: wakes}, own: o, peer: v, gone: gone}
	o.channel, o.events, v.events = nil, e, e
	if deaths != nil {
		if err := e.listen(deaths); err != nil {
			return nil, errors.Join(fmt.Errorf("cannot ask for notice of this process's death: %w", err), e.close())
		}
		b.watch(e)
	}
	e.checkProcess()
	return e, nil
}

// connect binds the port in a peer's ticket. It returns nil if the peer has
// joined and is already gone or has left: what it wrote is still worth reading.
func (b *xenBackend) connect(v *xenView) (c *xen.Channel, err error) {
	ended := func() bool {
		life := xenLife(lifeWord(v).Load())
		return life == xenLeft || life == xenDead
	}
	// The number of a port that the peer has closed may be another's. So look
	// before binding it, and again afterwards.
	if err = b.checkOffered(v.entry); err == nil && !ended() {
		if c, err = xen.Connect(v.entry.owner, v.port); err != nil {
			err = xenRefusal(err, b.self, v.entry.owner)
		} else {
			err = b.checkOffered(v.entry)
		}
	}
	switch {
	case ended():
		return nil, closeIfOpen(&c)
	case errors.Is(err, ErrElsewhere):
		err = explain(errStale, "the peer in domain %d closed its pages, or died, before they were joined", v.entry.owner)
	case err == nil:
		return c, nil
	}
	return nil, errors.Join(err, closeIfOpen(&c))
}

// listen takes over the channel, to tell of this end's death and hear of the peer's.
func (e *xenEvents) listen(c *xen.Channel) error {
	port := c.Port
	deaths := c.Monitor()
	e.deaths = deaths
	if err := e.own.grant.Arm(xenLifeOffset, port); err != nil {
		return err
	}
	lifeWord(e.own).Store(uint64(xenAlive))
	go func() {
		for deaths.Wait() == nil {
			e.own.backend.mu.Lock()
			e.checkProcess()
			e.own.backend.mu.Unlock()
		}
	}()
	return nil
}

// checkProcess reports the peer's death if its kernel has. It needs b.mu.
func (e *xenEvents) checkProcess() {
	if !e.closed && xenLife(lifeWord(e.peer).Load()) == xenDead {
		e.report(fmt.Errorf("the peer's process in domain %d has died", e.own.reader))
	}
}

// checkGuest reports the end of the peer's guest, given whether a guest with
// its domain ID is present. It needs b.mu.
func (e *xenEvents) checkGuest(present bool) {
	e.checkProcess()
	if e.closed {
		return
	}
	// A later guest with the same ID does not list the offer. A peer that leaves
	// says so before it stops listing it, hence the order.
	replaced := present && e.own.backend.withdrawn(e.peer.entry)
	if life := xenLife(lifeWord(e.peer).Load()); !present && life != xenLeft || replaced && life == xenAlive {
		e.report(explain(ErrGuestGone, "the peer's guest, domain %d, was destroyed or has left this host", e.own.reader))
	}
}

func (e *xenEvents) report(why error) {
	if gone := e.gone; gone != nil {
		e.gone = nil
		go func() {
			gone(why)
			e.Interrupt()
		}()
	}
}

func (e *xenEvents) Close() error {
	e.own.backend.mu.Lock()
	defer e.own.backend.mu.Unlock()
	return e.close()
}

func (e *xenEvents) close() error {
	if e.closed {
		return nil
	}
	e.closed = true
	lifeWord(e.own).Store(uint64(xenLeft))
	return errors.Join(e.own.grant.Disarm(xenLifeOffset), closeIfOpen(&e.deaths), e.stop(), e.own.backend.unwatch(e))
}
