package grant

import (
	"errors"
	"maps"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/xen"
)

// A xenView is a peer's offer, mapped here. The back end's lock guards it.
type xenView struct {
	backend *xenBackend
	entry   xenEntry
	port    xen.Port
	mapping *xen.Mapping
	events  *xenEvents // nil until Join
}

func (b *xenBackend) Map(peer Identity, ticket Ticket, size int) (Pages, error) {
	owner, err := b.peerDomain(peer, size)
	if err != nil {
		return nil, err
	}
	t, err := parseXenTicket(ticket, size/PageSize)
	if err != nil {
		return nil, err
	}
	v := &xenView{backend: b, entry: xenEntry{owner, t.Index, t.Slot, stampOf(ticket)}, port: t.Port}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, errClosed
	}
	if err := b.checkOffered(v.entry); err != nil {
		return nil, err
	}
	if _, used := b.used[v.entry]; used {
		return nil, errStale
	}
	v.mapping, err = b.mapper.Map(owner, t.refs, unix.PROT_READ)
	// If the offer was closed meanwhile, its refs may be another's by now.
	if err := b.checkOffered(v.entry); err != nil {
		return nil, errors.Join(err, closeIfOpen(&v.mapping))
	}
	if err != nil {
		return nil, xenMapError(len(t.refs), owner, err)
	}
	b.markUsed(v.entry)
	b.views[v] = struct{}{}
	return v, nil
}

// markUsed keeps a ticket from being mapped again, for as long as it is listed.
func (b *xenBackend) markUsed(e xenEntry) {
	if len(b.used) >= b.usedLimit {
		maps.DeleteFunc(b.used, func(e xenEntry, _ struct{}) bool { return b.withdrawn(e) })
		b.usedLimit = 2*len(b.used) + 16
	}
	b.used[e] = struct{}{}
}

func (v *xenView) Bytes() []byte { return v.mapping.Mem }

func (v *xenView) Close() error {
	v.backend.mu.Lock()
	defer v.backend.mu.Unlock()
	return v.close()
}

func (v *xenView) isOpen() bool {
	_, open := v.backend.views[v]
	return open
}

func (v *xenView) close() error {
	if !v.isOpen() {
		return nil
	}
	delete(v.backend.views, v)
	if v.events == nil {
		return v.mapping.Close()
	}
	return errors.Join(v.events.close(), v.mapping.Close(), v.events.own.relist())
}
