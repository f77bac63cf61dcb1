package vmnet

import (
	"context"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/granthook"
	"github.com/xensock/xensock/internal/linkhook"
)

// A regionMedium carries each call in a page from the listener's mailbox, as a
// Channel whose lanes are the two halves.
type regionMedium struct {
	backend grant.Backend
	region  granthook.Region
	self    granthook.Process
}

func halves(page []byte) (listener, caller lane) {
	return laneOf(page[:len(page)/2]), laneOf(page[len(page)/2:])
}

func (m regionMedium) dial(ctx context.Context, domain grant.DomainID, port uint16) (*Call, error) {
	for retry := time.Millisecond; ; retry = min(2*retry, longestPause) {
		page, listener, err := m.region.Take(uint32(domain), port)
		if err != nil {
			return nil, err
		} else if page != nil {
			return m.knock(page, listener)
		}
		if !syncx.Sleep(ctx, retry) {
			return nil, unanswered(ctx, domain, port)
		}
	}
}

func (m regionMedium) knock(page granthook.Page, listener granthook.Process) (*Call, error) {
	defer linkhook.Sending("knock")()
	theirs, own := halves(page.Bytes())
	c := &Channel{own: own, peer: theirs, pages: []io.Closer{page}}
	if err := m.attach(c, listener); err != nil {
		c.Close()
		return nil, err
	}
	own.callerWord.Store(m.self.Word)
	own.callerSlot.Store(m.self.Slot)
	m.ring(listener, theirs)
	return m.newCall(c, listener), nil
}

func (m regionMedium) newCall(w *Channel, peer granthook.Process) *Call {
	return newCall(m.backend, grant.DomainID(m.region.DomainOf(peer)), w, func(c *Channel, _, _ grant.Pages) error { return m.attach(c, peer) })
}

func (m regionMedium) attach(c *Channel, peer granthook.Process) error {
	entry, err := m.poll(c.serve, peer)
	if err != nil {
		return err
	}
	c.own.bell.Store(entry.bit)
	c.signals = &regionSignals{entry: entry, channel: c}
	return nil
}

// ring has a process look at the channel in which it writes the given lane.
func (m regionMedium) ring(p granthook.Process, its lane) {
	m.region.Bell(p).Or(1 << (its.bell.Load() % bellBits))
}

// regionSignals are bits in the two processes' bells.
type regionSignals struct {
	*entry
	channel *Channel
	last    [2]moment // that bytes moved, by direction
}

func (s *regionSignals) ring() { s.poller.medium.ring(s.peer, s.channel.peer) }

func (s *regionSignals) moved(d direction) { s.poller.pace.traffic(&s.last[d]) }

func (s *regionSignals) lag() time.Duration { return busyLag }

var errDied = fmt.Errorf("the peer's process has died: %w", syscall.ECONNRESET)

func (s *regionSignals) gone() error {
	if !s.poller.medium.region.Alive(s.peer) {
		return errDied
	}
	return nil
}
