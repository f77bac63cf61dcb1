package xen

import (
	"errors"
	"fmt"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/shm"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
)

// An ownArea is an area that this process has granted to one domain. Xen itself keeps each page
// for as long as any process maps it, whoever dies.
type ownArea struct {
	backend *Backend
	reader  sysxen.Domain
	slot    slot
	mem     []byte        // is the caller's to unmap or replace, and so no longer data's
	data    *sysxen.Grant // these three are nil until they have been granted
	holders *sysxen.Grant
	list    *sysxen.Grant // the refs of holders and data
}

// OfferArea grants the area to reader alone, because gntalloc gives each page to one domain.
func (b *Backend) OfferArea(reader shm.DomainID, size int) (shm.Area, shm.Ticket, error) {
	domain, err := b.peerDomain(shm.Identity{Kind: shm.Xen, Domain: reader}, size)
	if err != nil {
		return nil, nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.beginArea(); err != nil {
		return nil, nil, err
	}
	a := &ownArea{backend: b, reader: domain}
	pages := size / shm.PageSize
	if err := a.grant(pages); err != nil {
		return nil, nil, errors.Join(err, a.free(), b.endUse())
	}
	a.mem = a.data.TakeMapping()
	writeRefList(a.list, append([]sysxen.Ref{a.holders.Refs[0]}, a.data.Refs...))
	ticket := areaTicket{Owner: b.self, Reader: domain, Index: a.slot.index.grant.Refs[0], Slot: a.slot.number, List: a.list.Refs[0], Pages: uint32(pages)}.issue()
	a.slot.set(stampOf(ticket), flagOffered)
	b.areas[a] = true
	return a, ticket, nil
}

// beginArea comes before an area is offered or mapped.
func (b *Backend) beginArea() error {
	if b.closed {
		return shm.ErrClosed
	}
	if err := checkDrain(b.store); err != nil {
		return err
	}
	return b.beginUse()
}

// grant gets all of the area's pages and its slot. After an error, the caller frees what it has got.
func (a *ownArea) grant(pages int) (err error) {
	b := a.backend
	b.lingering.sweep()
	listPages := refListPages(1 + pages)
	wanted := pages + 1 + listPages
	if err := b.checkRoomForArea(wanted, 0); err != nil {
		return err
	}
	if a.data, err = b.grantForArea(a.reader, pages, sysxen.Writable); err != nil {
		return err
	}
	if a.holders, err = b.grantForArea(a.reader, 1, sysxen.Writable); err != nil {
		return err
	}
	if a.list, err = b.grantForArea(a.reader, listPages, sysxen.ReadOnly); err != nil {
		return err
	}
	// The ranks of a job offer their areas at the same moment, so all may have seen the same room.
	if err := b.checkRoomForArea(wanted, wanted); err != nil {
		return err
	}
	a.slot, err = b.indexes.claim(a.reader)
	return err
}

// checkRoomForArea returns an error unless an area leaves a quarter of the budget free. Of the pages
// that it wants, some may have been granted already.
func (b *Backend) checkRoomForArea(wanted, already int) error {
	limit, err := sysxen.Limit()
	if err != nil {
		return err
	}
	granted, err := b.granter.ledger.count()
	granted -= already
	total := min(limit, maxGrants)
	if err != nil || granted+wanted <= total-total/4 {
		return err
	}
	cure := "use smaller windows"
	if limit < maxGrants {
		cure += ", or " + raiseLimit
	}
	return fmt.Errorf("%w: %d wanted (%s), and this guest has granted %d of its %d, of which %d must stay free for rings (%s)",
		shm.ErrNoSpace, wanted, bytesize.Format(int64(wanted)*shm.PageSize), granted, total, total/4, cure)
}

// grantForArea enters the pages in both ledgers.
func (b *Backend) grantForArea(reader sysxen.Domain, pages int, access sysxen.Access) (*sysxen.Grant, error) {
	g, err := b.granter.grant(reader, pages, access)
	if err != nil {
		return nil, err
	}
	if err := b.areaLedger.add(pages); err != nil {
		return nil, errors.Join(err, b.granter.free(g))
	}
	return g, nil
}

func (a *ownArea) free() (err error) {
	b := a.backend
	for _, g := range []*sysxen.Grant{a.data, a.holders, a.list} {
		if g != nil {
			err = errors.Join(err, b.granter.free(g), b.areaLedger.give(len(g.Refs)))
		}
	}
	return err
}

// isMappedByPeer reports whether a holder's flag is up. A destroyed guest leaves its flags up.
func (a *ownArea) isMappedByPeer() bool {
	return anyFlagUp(a.holders.Mem) && a.backend.mapper.Reaches(a.reader)
}

func (a *ownArea) Bytes() []byte   { return a.mem }
func (a *ownArea) Mapping() []byte { return a.mem }

func (a *ownArea) Release() error {
	a.backend.mu.Lock()
	defer a.backend.mu.Unlock()
	return a.release()
}

func (a *ownArea) release() error {
	b := a.backend
	if !b.areas[a] {
		return nil
	}
	delete(b.areas, a)
	// The listing goes first, so that a holder whose flag comes too late gives up.
	return errors.Join(b.indexes.release(a.slot), b.lingering.add(a), b.endUse())
}

func (a *ownArea) Close() error {
	a.backend.mu.Lock()
	defer a.backend.mu.Unlock()
	return a.close()
}

func (a *ownArea) close() error {
	err := sysxen.Unmap(a.mem)
	a.mem = nil
	return errors.Join(err, a.release())
}
