package grant

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/xensock/xensock/internal/base/bytesize"
)

// A region's ticket is the first page (4 bytes), the generation (4) and the
// region's ID (16).
const regionTicketSize = 24

// region is one process's seat in a region.
type region struct {
	tables *tables
	guest  *guest
	home   guestSlot
	self   processSlot
	memory Memory
	share  int64 // the most that offered may reach, or 0

	// The three locks are taken in this order.
	closing   sync.Mutex   // is held throughout Close
	releasing sync.RWMutex // keeps the mapping while pages are cleared without mu

	mu      sync.Mutex // also keeps the mapping from going away
	open    map[*regionPages]struct{}
	offered int64 // bytes of the open pages that this process owns
	closed  bool
	broken  error        // why there will be no more offers
	endLife func()       // nil until Enrol
	card    *regionPages // nil until Show
}

type regionPages struct {
	backend *region
	extent  extent
	role    role
	mem     []byte
}

// OpenRegion returns the back end for peers that map the same memory: a plain
// file, a PCI resource in sysfs, or a DAX device. An empty path stands for this
// guest's first region; the error wraps [ErrAbsent] if it has no device to spare.
// A region opens however slow its memory is: see [MemoryOf].
//
// Memory that is all zeros is formatted, except a DAX device's: that is made with a
// region in it, so the error wraps [ErrLost]. Memory that holds anything other
// than a region is never written.
//
// Whoever is the last to close a page clears it, within that call. So close pages
// where no sender or receiver has to wait for it.
//
// If the guest is reclaimed while it lives, Offer and Map fail from then on with
// an error that wraps [ErrDamaged]. While it is drained, the region does not open:
// see [DrainRegion].
func OpenRegion(path string) (Backend, error) {
	g, err := thisGuest()
	if err != nil {
		return nil, err
	}
	r, err := g.open(path)
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (g *guest) open(path string) (*region, error) {
	f, _, err := g.findRegion(path, true)
	if err != nil {
		return nil, err
	}
	r, err := g.attach(f)
	if err != nil {
		return nil, errors.Join(err, f.close())
	}
	return r, nil
}

func (g *guest) attach(f *regionFile) (*region, error) {
	r := &region{guest: g, open: make(map[*regionPages]struct{})}
	return r, f.guard(func() (err error) {
		// Marks are read first. A drained guest may be migrated at any moment, and so
		// must find no mark only in the region whose header it then reads.
		marks := f.marks()
		if r.tables, err = f.format(); err != nil {
			return err
		}
		if err = r.tables.checkMarks(g, marks); err != nil {
			return err
		}
		r.memory = f.measure()
		if r.home, err = r.tables.joinGuest(g); err != nil {
			return err
		}
		if err = r.tables.sweep(g, 0, false); err != nil {
			return err
		}
		if r.self, err = r.tables.joinProcess(r.home, g.view(f)); err != nil {
			return err
		}
		// A drain that began meanwhile may not have seen this process.
		if err = r.tables.checkMarks(g, f.marks()); err != nil {
			r.tables.setState(r.self, slotFree)
		}
		return err
	})
}

func (r *region) Identity() Identity {
	return Identity{Kind: Region, Scope: r.tables.id, Domain: r.home.domain}
}

// use runs do, provided that this process still has its seat in a sound region.
func (r *region) use(do func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return errClosed
	}
	if r.broken != nil {
		return r.broken
	}
	return r.guard(func() error {
		if err := r.checkSeat(); err != nil {
			return err
		}
		return do()
	})
}

// guard is the file's guard, and remembers damage. It needs r.mu.
func (r *region) guard(do func() error) error {
	err := r.tables.guard(do)
	r.noteDamage(err)
	return err
}

// noteDamage needs r.mu.
func (r *region) noteDamage(err error) {
	if r.broken == nil && errors.Is(err, ErrDamaged) {
		r.broken = err
	}
}

func (r *region) checkSeat() error { return r.tables.checkSeat(r.home, r.self) }

func (r *region) Space() Space {
	s := Space{Total: r.tables.capacity()}
	// With an error nothing is free, and the next Offer says why.
	_ = r.use(func() (err error) {
		s.Free, err = r.tables.freeBytes()
		s = r.withinShare(s)
		return err
	})
	return s
}

func (r *region) Offer(peer Identity, size int) (Pages, Ticket, error) {
	if err := checkRequest(r.Identity(), peer, size); err != nil {
		return nil, nil, err
	}
	var p *regionPages
	err := r.use(func() (err error) {
		p, err = r.offer(size / PageSize)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	ticket := binary.LittleEndian.AppendUint32(nil, uint32(p.extent.first))
	ticket = binary.LittleEndian.AppendUint32(ticket, p.extent.generation)
	return p, append(ticket, r.tables.id[:]...), nil
}

// offer needs r.mu.
func (r *region) offer(pages int) (*regionPages, error) {
	if err := r.checkShare(pages); err != nil {
		return nil, err
	}
	e, err := r.claim(pages)
	if err != nil {
		return nil, err
	}
	return r.hold(e, owner)
}

func (r *region) claim(pages int) (extent, error) {
	t := r.tables
	e, ok, err := t.claim(pages, r.self.id)
	if ok || err != nil {
		return e, err
	}
	if err := t.sweep(r.guest, r.self.id, false); err != nil {
		return e, err
	}
	if e, ok, err = t.claim(pages, r.self.id); ok || err != nil {
		return e, err
	}
	free, err := t.freeBytes()
	if err != nil {
		return e, err
	}
	return e, fmt.Errorf("%w: region %s has no room for %s in one piece, with %s of %s free (use a larger region or smaller rings, or free dead guests' pages with xsctl region reclaim)",
		ErrNoSpace, t.path, bytesize.Format(int64(pages)*PageSize), bytesize.Format(free), bytesize.Format(t.capacity()))
}

func (r *region) Map(peer Identity, ticket Ticket, size int) (Pages, error) {
	if err := checkRequest(r.Identity(), peer, size); err != nil {
		return nil, err
	}
	if len(ticket) != regionTicketSize {
		return nil, fmt.Errorf("a region's ticket has %d bytes, not %d", regionTicketSize, len(ticket))
	}
	e := extent{int(binary.LittleEndian.Uint32(ticket)), size / PageSize, binary.LittleEndian.Uint32(ticket[4:])}
	var p *regionPages
	err := r.use(func() (err error) {
		if !bytes.Equal(ticket[8:], r.tables.id[:]) || e.first+e.pages > r.tables.pages {
			return errStale
		}
		if err := r.tables.join(e, r.self.id); err != nil {
			return err
		}
		p, err = r.hold(e, reader)
		return err
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// hold turns an extent that was just claimed or joined into Pages, or gives it back.
func (r *region) hold(e extent, as role) (*regionPages, error) {
	t := r.tables
	start, size := t.offsetOf(e.first), int64(e.pages)*PageSize
	// The guest may have been paused and reclaimed since the last check.
	err := r.checkSeat()
	if err == nil && as == owner {
		err = t.reserve(start, size)
	}
	if err != nil {
		// Damage that this meets, the next call meets too.
		_ = t.giveBack(e, as, r.self.id)
		return nil, err
	}
	p := &regionPages{r, e, as, t.mem[start : start+size : start+size]}
	if as == owner {
		// An earlier release frees pages without clearing them.
		clear(p.mem)
		r.offered += size
	}
	r.open[p] = struct{}{}
	return p, nil
}

func (p *regionPages) Bytes() []byte { return p.mem }
