package xen

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/memmap"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
)

// A mappedArea is a peer's area, mapped here.
type mappedArea struct {
	backend *Backend
	mem     []byte          // is the caller's to unmap or replace, and so no longer data's
	data    *sysxen.Mapping // these two are nil until they have been mapped
	holders *sysxen.Mapping
}

func (b *Backend) MapArea(ticket shm.Ticket, size int) (shm.Area, error) {
	if err := shm.CheckSize(size); err != nil {
		return nil, err
	}
	t, err := parseAreaTicket(ticket, size/shm.PageSize)
	if err != nil {
		return nil, err
	}
	if t.Reader != b.self {
		return nil, fmt.Errorf("a page under Xen is granted to one domain only, and domain %d has granted these to domain %d, where most of its peers are, and not to domain %d (run the ranks in two guests, or use a region under QEMU)",
			t.Owner, t.Reader, b.self)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.beginArea(); err != nil {
		return nil, err
	}
	a := &mappedArea{backend: b}
	if err := a.attach(t, entry{t.Owner, t.Index, t.Slot, stampOf(ticket)}); err != nil {
		return nil, errors.Join(err, a.detach(), b.endUse())
	}
	a.mem = a.data.TakeMapping()
	b.areas[a] = true
	return a, nil
}

// attach maps the area and raises a flag. After an error, the caller detaches.
func (a *mappedArea) attach(t areaTicket, listing entry) (err error) {
	b := a.backend
	var refs []sysxen.Ref
	mapRefs := func(part []sysxen.Ref) (*sysxen.Mapping, error) {
		mapping, err := b.mapper.Map(t.Owner, part, unix.PROT_READ|unix.PROT_WRITE)
		if err != nil {
			return nil, mapError(len(part), t.Owner, err)
		}
		return mapping, nil
	}
	steps := []func(){
		func() { refs, err = readRefList(b.mapper, t.Owner, t.List, 1+int(t.Pages)) },
		func() { a.holders, err = mapRefs(refs[:1]) },
		func() { err = raiseFlag(a.holders) },
		func() { a.data, err = mapRefs(refs[1:]) },
	}
	// Once the area is closed, its refs may be another's. So no step counts unless it is listed before and after.
	if err := b.peers.checkOffered(listing); err != nil {
		return err
	}
	for _, step := range steps {
		step()
		if err := b.peers.checkOffered(listing); err != nil {
			return err
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// detach lowers the flag last, so that the owner frees no page that is still mapped.
func (a *mappedArea) detach() error {
	return errors.Join(closeIfOpen(a.data), closeIfOpen(a.holders))
}

func (a *mappedArea) Bytes() []byte   { return a.mem }
func (a *mappedArea) Mapping() []byte { return a.mem }

func (a *mappedArea) Release() error {
	a.backend.mu.Lock()
	defer a.backend.mu.Unlock()
	return a.release()
}

func (a *mappedArea) release() error {
	b := a.backend
	if !b.areas[a] {
		return nil
	}
	delete(b.areas, a)
	return errors.Join(a.detach(), b.endUse())
}

func (a *mappedArea) Close() error {
	a.backend.mu.Lock()
	defer a.backend.mu.Unlock()
	return a.close()
}

func (a *mappedArea) close() error {
	err := sysxen.Unmap(a.mem)
	a.mem = nil
	return errors.Join(err, a.release())
}

// An area's page of holders has a word for each of them, whose first byte is a flag. A holder's
// kernel clears that byte when the page is unmapped, even by the holder's death. The flags only tell
// the owner when to end its grants, so wrong ones can harm no data.
const flagSize = 8

func raiseFlag(holders *sysxen.Mapping) error {
	flags := memmap.Words(holders.Mem)
	for i := range flags {
		if flags[i].Load() != 0 {
			continue
		}
		// In the other order, a death in between would leave the flag up.
		if err := holders.ClearOnUnmap(i * flagSize); err != nil {
			return fmt.Errorf("cannot have gntdev tell the owner of this process's end: %w", err)
		}
		if flags[i].CompareAndSwap(0, 1) {
			return nil
		}
	}
	return fmt.Errorf("%w: the area already has %d holders besides its owner, which is the most (run fewer ranks in one guest)", shm.ErrNoSpace, len(flags))
}

func anyFlagUp(holders []byte) bool {
	flags := memmap.Words(holders)
	for i := range flags {
		if flags[i].Load() == 1 {
			return true
		}
	}
	return false
}
