package xen

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
)

// An offer is pages that this process has granted.
type offer struct {
	backend *Backend
	reader  sysxen.Domain
	grant   *sysxen.Grant
	slot    slot
	stamp   stamp
	channel *sysxen.Channel // the port in the ticket, until Join takes it
	events  *Events         // nil until Join
}

func (b *Backend) Offer(peer shm.Identity, size int) (shm.Pages, shm.Ticket, error) {
	reader, err := b.peerDomain(peer, size)
	if err != nil {
		return nil, nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, nil, shm.ErrClosed
	}
	if err := b.presence.announce(); err != nil {
		return nil, nil, err
	}
	err = b.beginUse()
	if err != nil {
		return nil, nil, err
	}
	o, ticket, err := b.offer(reader, size/shm.PageSize)
	if err != nil {
		return nil, nil, errors.Join(err, b.endUse())
	}
	return o, ticket, nil
}

func (b *Backend) offer(reader sysxen.Domain, pages int) (_ *offer, _ shm.Ticket, err error) {
	b.lingering.sweep()
	o := &offer{backend: b, reader: reader}
	if o.grant, err = b.granter.grant(reader, pages, sysxen.ReadOnly); err != nil {
		return nil, nil, err
	}
	if o.channel, err = sysxen.Listen(reader); err != nil {
		return nil, nil, errors.Join(explainRefusal(err, b.self, reader), b.granter.free(o.grant))
	}
	if o.slot, err = b.indexes.claim(reader); err != nil {
		return nil, nil, errors.Join(err, o.channel.Close(), b.granter.free(o.grant))
	}
	ticket := newTicket(o.slot.index.grant.Refs[0], o.slot.number, o.channel.Port, o.grant.Refs)
	o.stamp = stampOf(ticket)
	o.slot.set(o.stamp, flagOffered)
	b.offers[o] = true
	return o, ticket, nil
}

func (o *offer) Bytes() []byte { return o.grant.Mem }

func (o *offer) Close() error {
	o.backend.mu.Lock()
	defer o.backend.mu.Unlock()
	return o.close()
}

func (o *offer) close() error {
	b := o.backend
	if !b.offers[o] {
		return nil
	}
	delete(b.offers, o)
	// The listing goes first, while the numbers in the ticket are still ours.
	if o.events == nil {
		return errors.Join(b.indexes.release(o.slot), o.channel.Close(), b.granter.free(o.grant), b.endUse())
	}
	return errors.Join(o.events.close(), o.relist(), b.lingering.add(o), b.endUse())
}

// isMappedByPeer reports whether the peer may still map a joined offer.
func (o *offer) isMappedByPeer() bool {
	flags, err := o.backend.peers.lookUp(o.events.peer.entry)
	return !errors.Is(err, shm.ErrElsewhere) && flags&flagUnmapped == 0
}

func (o *offer) free() error { return o.backend.granter.free(o.grant) }

// relist tells the peer that a joined offer, or the peer's offer joined with it, has
// just been closed.
func (o *offer) relist() error {
	switch {
	case o.backend.offers[o]:
		o.slot.set(o.stamp, flagOffered|flagUnmapped)
	case o.backend.mapped[o.events.peer]:
		o.slot.set(o.stamp, 0)
	default:
		return o.backend.indexes.release(o.slot)
	}
	return nil
}

// A mappedOffer is a peer's offer, mapped here.
type mappedOffer struct {
	backend *Backend
	entry   entry
	port    sysxen.Port
	mapping *sysxen.Mapping
	events  *Events // nil until Join
}

func (b *Backend) Map(peer shm.Identity, ticket shm.Ticket, size int) (shm.Pages, error) {
	owner, err := b.peerDomain(peer, size)
	if err != nil {
		return nil, err
	}
	t, err := parseTicket(ticket, size/shm.PageSize)
	if err != nil {
		return nil, err
	}
	v := &mappedOffer{backend: b, entry: entry{owner, t.Index, t.Slot, stampOf(ticket)}, port: t.Port}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, shm.ErrClosed
	}
	if err := b.peers.checkOffered(v.entry); err != nil {
		return nil, err
	}
	if _, used := b.peers.used[v.entry]; used {
		return nil, shm.ErrStale
	}
	err = b.beginUse()
	if err != nil {
		return nil, err
	}
	v.mapping, err = b.mapper.Map(owner, t.refs, unix.PROT_READ)
	// If the offer was closed meanwhile, its refs may be another's by now.
	if err := b.peers.checkOffered(v.entry); err != nil {
		return nil, errors.Join(err, closeIfOpen(v.mapping), b.endUse())
	}
	if err != nil {
		return nil, errors.Join(mapError(len(t.refs), owner, err), b.endUse())
	}
	b.peers.markUsed(v.entry)
	b.mapped[v] = true
	return v, nil
}

func (v *mappedOffer) Bytes() []byte { return v.mapping.Mem }

func (v *mappedOffer) Close() error {
	v.backend.mu.Lock()
	defer v.backend.mu.Unlock()
	return v.close()
}

func (v *mappedOffer) close() error {
	if !v.backend.mapped[v] {
		return nil
	}
	delete(v.backend.mapped, v)
	if v.events == nil {
		return errors.Join(v.mapping.Close(), v.backend.endUse())
	}
	return errors.Join(v.events.close(), v.mapping.Close(), v.events.own.relist(), v.backend.endUse())
}

// inUse reports whether the process has mappings or event channels, which a restore would
// break. Offers that linger have neither.
func (b *Backend) inUse() bool { return len(b.offers) > 0 || len(b.mapped) > 0 || len(b.areas) > 0 }

// beginUse comes before an offer or a mapping is made.
func (b *Backend) beginUse() error {
	if b.inUse() {
		return nil
	}
	return b.interlock.Hold()
}

// endUse comes after an offer or a mapping has been closed, or could not be made.
func (b *Backend) endUse() error {
	if b.inUse() {
		return nil
	}
	return b.interlock.Release()
}
