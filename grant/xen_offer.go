package grant

import (
	"errors"

	"github.com/xensock/xensock/internal/sys/xen"
)

// A xenOffer is pages that this process has granted. The back end's lock guards it.
type xenOffer struct {
	backend *xenBackend
	reader  xen.Domain
	grant   *xen.Grant
	slot    xenSlot
	stamp   xenStamp
	channel *xen.Channel // the port in the ticket, until Join takes it
	events  *xenEvents   // nil until Join
}

func (b *xenBackend) Offer(peer Identity, size int) (Pages, Ticket, error) {
	reader, err := b.peerDomain(peer, size)
	if err != nil {
		return nil, nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, nil, errClosed
	}
	if err := b.announce(); err != nil {
		return nil, nil, err
	}
	b.sweep()
	o := &xenOffer{backend: b, reader: reader}
	if o.grant, err = b.grant(reader, size/PageSize); err != nil {
		return nil, nil, err
	}
	if o.channel, err = xen.Listen(reader); err != nil {
		return nil, nil, errors.Join(xenRefusal(err, b.self, reader), b.free(o.grant))
	}
	if o.slot, err = b.claimSlot(reader); err != nil {
		return nil, nil, errors.Join(err, o.channel.Close(), b.free(o.grant))
	}
	ticket := newXenTicket(o.slot.index.grant.Refs[0], o.slot.number, o.channel.Port, o.grant.Refs)
	o.stamp = stampOf(ticket)
	o.slot.set(o.stamp, xenOffered)
	b.offers[o] = struct{}{}
	return o, ticket, nil
}

func (o *xenOffer) Bytes() []byte { return o.grant.Mem }

func (o *xenOffer) Close() error {
	o.backend.mu.Lock()
	defer o.backend.mu.Unlock()
	return o.close()
}

func (o *xenOffer) isOpen() bool {
	_, open := o.backend.offers[o]
	return open
}

func (o *xenOffer) close() error {
	b := o.backend
	if !o.isOpen() {
		return nil
	}
	delete(b.offers, o)
	// The listing goes first, while the numbers in the ticket are still ours.
	if o.events == nil {
		return errors.Join(b.releaseSlot(o.slot), closeIfOpen(&o.channel), b.free(o.grant))
	}
	return errors.Join(o.events.close(), o.relist(), b.freeOrLinger(o))
}

// relist tells the peer that a joined offer, or the view joined with it, has
// just been closed.
func (o *xenOffer) relist() error {
	switch {
	case o.isOpen():
		o.slot.set(o.stamp, xenOffered|xenUnmapped)
	case o.events.peer.isOpen():
		o.slot.set(o.stamp, 0)
	default:
		return o.backend.releaseSlot(o.slot)
	}
	return nil
}
