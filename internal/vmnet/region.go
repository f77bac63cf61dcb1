package vmnet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/base/trace"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region"
)

// A regionTransport carries each call in a page from the listener's mailbox, as a
// Channel whose pipes are the two halves.
type regionTransport struct {
	backend   shm.Backend
	directory region.Directory
}

// halves splits a mailbox's page into the two pipes of a call.
func halves(page []byte) (listener, dialler pipe) {
	return pipeOf(page[:len(page)/2]), pipeOf(page[len(page)/2:])
}

func (t regionTransport) dial(ctx context.Context, domain shm.DomainID, port uint16) (*Call, error) {
	for retry := time.Millisecond; ; retry = min(2*retry, longestPause) {
		page, listener, err := t.directory.Take(domain, port)
		if err != nil {
			return nil, err
		} else if page != nil {
			return t.sendRequest(page, listener)
		}
		if !syncx.Sleep(ctx, retry) {
			return nil, unanswered(ctx, domain, port)
		}
	}
}

// sendRequest names this process in a page that it has taken, and tells the listener.
func (t regionTransport) sendRequest(page shm.Pages, listener region.Process) (*Call, error) {
	sent := trace.Sending("request")
	defer sent()
	theirs, own := halves(page.Bytes())
	c := &Channel{own: own, peer: theirs, cleanups: []func() error{page.Close}}
	if err := t.attach(c, listener); err != nil {
		c.Close()
		return nil, err
	}
	own.diallerWord.Store(t.directory.Self.Word)
	own.diallerSlot.Store(t.directory.Self.Slot)
	t.notifyPeer(listener, theirs)
	return t.newCall(c, listener), nil
}

func (t regionTransport) newCall(w *Channel, peer region.Process) *Call {
	attach := func(c *Channel, _, _ shm.Pages) error { return t.attach(c, peer) }
	return newCall(t.backend, peer.Domain(), w, attach)
}

func (t regionTransport) attach(c *Channel, peer region.Process) error {
	pollEntry, err := t.poll(c.serve, peer)
	if err != nil {
		return err
	}
	c.own.doorbell.Store(pollEntry.bit)
	c.signals = &regionSignals{pollEntry: pollEntry, channel: c}
	return nil
}

// notifyPeer has a process look at the channel in which it writes the given pipe.
func (t regionTransport) notifyPeer(p region.Process, its pipe) {
	t.directory.Doorbell(p).Or(1 << (its.doorbell.Load() % doorbellBits))
}

// regionSignals are bits in the two processes' doorbells.
type regionSignals struct {
	*pollEntry
	channel *Channel
	last    [2]timestamp // that bytes moved, by direction
}

func (s *regionSignals) notifyPeer() { s.poller.transport.notifyPeer(s.peer, s.channel.peer) }

func (s *regionSignals) moved(d direction) { s.poller.pacer.traffic(&s.last[d]) }

func (s *regionSignals) lag() time.Duration { return busyLag }

var errDied = fmt.Errorf("the peer's process has died: %w", syscall.ECONNRESET)

func (s *regionSignals) peerDeath() error {
	if !s.poller.transport.directory.Alive(s.peer) {
		return errDied
	}
	return nil
}

// requestTimeout is how long a dialler may take between claiming a slot and sending its request.
const requestTimeout = time.Second

// A regionAcceptor keeps a mailbox filled, and turns requests into calls.
type regionAcceptor struct {
	transport regionTransport
	queue     chan<- *Call

	mu        sync.Mutex // guards the fields below
	pollEntry *pollEntry
	mailbox   *region.Mailbox // nil unless the acceptor is open
	slots     [Backlog]slot
}

// A slot gets a new page for every call, since a dialler that has stalled keeps
// the old one open.
//
//	empty --fill--> waiting --request--> calling --Call.Close--> empty
//	                    +--taken, and no request--> empty
type slot struct {
	page     shm.Pages // while waiting
	takenAt  time.Time
	failedAt time.Time // when the region last had no page for it
	calling  atomic.Bool
}

func (t regionTransport) listen(port uint16, queue chan<- *Call) (acceptor, error) {
	a := &regionAcceptor{transport: t, queue: queue}
	if err := a.open(port); err != nil {
		return nil, errors.Join(err, a.close())
	}
	return a, nil
}

func (a *regionAcceptor) open(port uint16) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.pollEntry, err = a.transport.poll(a.serve, a.transport.directory.Self); err != nil {
		return err
	}
	if a.mailbox, err = a.transport.directory.Listen(port); err != nil {
		return err
	}
	for i := 0; i < len(a.slots) && err == nil; i++ {
		err = a.fill(i)
	}
	return err
}

func (a *regionAcceptor) fill(i int) (err error) {
	a.slots[i].takenAt = time.Time{}
	a.slots[i].page, err = a.mailbox.Fill(i, func(page []byte) {
		own, _ := halves(page)
		own.doorbell.Store(a.pollEntry.bit)
	})
	return err
}

func (a *regionAcceptor) serve() (again bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.mailbox == nil {
		return false
	}
	for i := range a.slots {
		s := &a.slots[i]
		if s.page != nil && a.mailbox.Taken(i) {
			a.answer(s)
		}
		// An offer that fails has swept the region first, so it is not repeated at once.
		if s.page != nil || s.calling.Load() || time.Since(s.failedAt) < longestPause {
			continue
		}
		if err := a.fill(i); err != nil {
			s.failedAt = time.Now()
		}
	}
	return false
}

// answer turns a slot whose page was taken into a call, once the request is there.
func (a *regionAcceptor) answer(s *slot) {
	own, theirs := halves(s.page.Bytes())
	dialler := region.Process{Slot: theirs.diallerSlot.Load(), Word: theirs.diallerWord.Load()}
	if dialler.Slot == 0 {
		if s.takenAt.IsZero() {
			s.takenAt = time.Now()
		} else if time.Since(s.takenAt) >= requestTimeout {
			_ = a.hangUp(s) // the next fill meets the same damage
		}
		return
	}
	if len(a.queue) == cap(a.queue) {
		return
	}
	refill := func() error {
		s.calling.Store(false)
		a.resume()
		return nil
	}
	c := &Channel{own: own, peer: theirs, cleanups: []func() error{s.page.Close, refill}}
	if err := a.transport.attach(c, dialler); err != nil {
		return // It cannot fail while the acceptor keeps the poller going.
	}
	s.page = nil
	s.calling.Store(true)
	a.queue <- a.transport.newCall(c, dialler)
}

// hangUp gives up a waiting page, which a dialler may just have taken.
func (a *regionAcceptor) hangUp(s *slot) error {
	page := s.page
	s.page = nil
	own, theirs := halves(page.Bytes())
	own.closed.Store(1)
	// A dialler whose request comes later than this finds the pipe closed.
	if slot := theirs.diallerSlot.Load(); slot != 0 {
		a.transport.notifyPeer(region.Process{Slot: slot}, theirs)
	}
	return page.Close()
}

func (a *regionAcceptor) resume() { a.pollEntry.schedule() }

func (a *regionAcceptor) close() (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.mailbox != nil {
		err = a.mailbox.Close()
		a.mailbox = nil
	}
	for i := range a.slots {
		if s := &a.slots[i]; s.page != nil {
			err = errors.Join(err, a.hangUp(s))
		}
	}
	if a.pollEntry != nil {
		a.pollEntry.close()
	}
	return err
}
