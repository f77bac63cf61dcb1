package region

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/alloc"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// An area's ticket is its first page (4 bytes) and its generation (4).
const areaTicketSize = 8

// An area is a [shm.Area].
type area struct {
	backend *Backend
	hold    alloc.Hold
	part    device.Part
}

// OfferArea ignores reader, since every guest of the region can map the area.
func (b *Backend) OfferArea(_ shm.DomainID, size int) (shm.Area, shm.Ticket, error) {
	a, err := b.openArea(size, b.file.MapPart, b.allocateArea)
	if err != nil {
		return nil, nil, err
	}
	ticket := binary.LittleEndian.AppendUint32(nil, uint32(a.hold.First))
	return a, binary.LittleEndian.AppendUint32(ticket, a.hold.Generation), nil
}

func (b *Backend) MapArea(ticket shm.Ticket, size int) (shm.Area, error) {
	return b.joinArea(ticket, size, b.file.MapPart)
}

func (b *Backend) HoldArea(ticket shm.Ticket, size int) (shm.Pages, error) {
	return b.joinArea(ticket, size, func(offset int64, size int) (device.Part, error) {
		return device.Part{Bytes: b.client.Bytes()[offset:][:size:size]}, nil
	})
}

// A partMapper finds addresses for a range of the region.
type partMapper func(offset int64, size int) (device.Part, error)

func (b *Backend) joinArea(ticket shm.Ticket, size int, mapPart partMapper) (shm.Area, error) {
	if len(ticket) != areaTicketSize {
		return nil, fmt.Errorf("a region's ticket for an area has %d bytes, not %d", areaTicketSize, len(ticket))
	}
	a, err := b.openArea(size, mapPart, func(pages int) (alloc.Hold, error) {
		e := layout.Extent{First: int(binary.LittleEndian.Uint32(ticket)), Pages: pages, Generation: binary.LittleEndian.Uint32(ticket[4:])}
		if e.First+e.Pages > b.client.Pages {
			return alloc.Hold{}, shm.ErrStale
		}
		return b.client.JoinArea(e)
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

// openArea maps the area on which take gets a hold. The pages that take is given count the list of holders.
func (b *Backend) openArea(size int, mapPart partMapper, take func(pages int) (alloc.Hold, error)) (*area, error) {
	if err := shm.CheckSize(size); err != nil {
		return nil, err
	}
	a := &area{backend: b}
	err := b.use(func() (err error) {
		if err := b.checkFitForAreas(); err != nil {
			return err
		}
		if a.hold, err = take(1 + size/shm.PageSize); err != nil {
			return err
		}
		if a.part, err = mapPart(b.client.OffsetOf(a.hold.First+1), size); err != nil {
			return errors.Join(err, b.client.LeaveArea(a.hold))
		}
		b.areas[a] = struct{}{}
		b.quota.areas += a.charge()
		return nil
	})
	return a, err
}

// checkFitForAreas runs within use.
func (b *Backend) checkFitForAreas() error {
	if err := b.client.CheckDrain(b.client.Kernel); err != nil || b.staysPut {
		return err
	}
	// Only a drain takes an interlock away, and that ends this back end's offers.
	err := b.devices.CheckStaysPut(b.memory)
	b.staysPut = err == nil
	return err
}

// allocateArea runs within use.
func (b *Backend) allocateArea(pages int) (alloc.Hold, error) {
	c := b.client
	size := int64(pages) * shm.PageSize
	if err := b.quota.checkArea(c.Path(), size); err != nil {
		return alloc.Hold{}, err
	}
	err := b.checkRoomForArea(size, 0)
	if errors.Is(err, shm.ErrNoSpace) {
		if err := c.Sweep(); err != nil {
			return alloc.Hold{}, err
		}
		err = b.checkRoomForArea(size, 0)
	}
	if err != nil {
		return alloc.Hold{}, err
	}
	e, err := c.Allocate(pages)
	if err != nil {
		return alloc.Hold{}, err
	}
	// The ranks of a job offer their areas at the same moment, so all may have seen the same room.
	if err := b.checkRoomForArea(size, size); err != nil {
		return alloc.Hold{}, errors.Join(err, c.PageTable.Undo(e, layout.Owner, c.Process.ID))
	}
	if err := b.prepare(e, layout.Owner); err != nil {
		return alloc.Hold{}, err
	}
	hold, err := c.OpenArea(e)
	if err != nil {
		return alloc.Hold{}, errors.Join(err, c.Release(e, layout.Owner))
	}
	return hold, nil
}

// checkRoomForArea returns an error unless an area leaves a quarter of the region free. Of its size,
// claimed bytes are in use already.
func (b *Backend) checkRoomForArea(size, claimed int64) error {
	free, err := b.client.PageTable.FreeBytes()
	free += claimed
	total := b.client.Capacity()
	if err != nil || free-size >= total/4 {
		return err
	}
	return fmt.Errorf("%w: %s wanted, and region %s has %s of %s free, of which %s must stay free for rings (use a larger region, or smaller windows)",
		shm.ErrNoSpace, bytesize.Format(size), b.client.Path(), bytesize.Format(free), bytesize.Format(total), bytesize.Format(total/4))
}

// checkAreas returns an error if any area has lost its pages. The caller holds b.mu, and catches faults.
func (b *Backend) checkAreas() error {
	for a := range b.areas {
		if err := b.client.CheckHold(a.hold); err != nil {
			return err
		}
	}
	return nil
}

// charge is what the area counts against the process's share.
func (a *area) charge() int64 {
	if !a.hold.IsOwner() {
		return 0
	}
	return int64(a.hold.Pages) * shm.PageSize
}

func (a *area) Bytes() []byte   { return a.part.Bytes }
func (a *area) Mapping() []byte { return a.part.Mapping }

// Release clears the pages if the other holders have let go already, and keeps nobody waiting meanwhile.
func (a *area) Release() error {
	b := a.backend
	b.releasing.RLock()
	defer b.releasing.RUnlock()
	if !b.forgetArea(a) {
		return nil
	}
	err := b.file.Guard(func() error { return b.client.LeaveArea(a.hold) })

	b.mu.Lock()
	defer b.mu.Unlock()
	return b.noteDamage(err)
}

// forgetArea takes a off the list of open areas, and reports whether it was there.
func (b *Backend) forgetArea(a *area) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, open := b.areas[a]
	if open {
		delete(b.areas, a)
		b.quota.areas -= a.charge()
	}
	return open
}

func (a *area) Close() error {
	if a.part.Mapping == nil {
		return a.Release()
	}
	err := unix.Munmap(a.part.Mapping)
	a.part = device.Part{}
	return errors.Join(err, a.Release())
}
