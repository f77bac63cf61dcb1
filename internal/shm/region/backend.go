package region

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/alloc"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// A ticket is the first page (4 bytes), the generation (4) and the region's ID (16).
const ticketSize = 24

// A Backend is one process's open region. It owns the mapping and the process's
// slot, and tracks its open pages. It is a [shm.Publisher] and a [shm.AreaSharer].
type Backend struct {
	file    file
	client  *alloc.Client
	memory  shm.Memory
	devices device.Finder

	closing   sync.Once
	releasing sync.RWMutex // keeps the mapping while pages are cleared, and is taken before mu

	mu         sync.Mutex // guards the fields below, and keeps the mapping too
	open       map[*pages]struct{}
	areas      map[*area]struct{}
	staysPut   bool // the region is known to be fit for areas
	quota      quota
	closed     bool
	broken     error  // why there will be no more offers
	endLife    func() // nil until showLife
	statusPage *pages // nil until Publish
}

type pages struct {
	backend *Backend
	extent  layout.Extent
	role    layout.Role
	mem     []byte
	exempt  bool // does not count against the share
}

func (b *Backend) Identity() shm.Identity {
	return shm.Identity{Kind: shm.Region, Scope: b.client.ID, Domain: b.client.Guest.Domain}
}

func (b *Backend) Memory() shm.Memory { return b.memory }

// use runs do with b.mu held and faults caught, provided that this process still has
// its slots in a sound region.
func (b *Backend) use(do func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return shm.ErrClosed
	}
	if b.broken != nil {
		return b.broken
	}
	return b.noteDamage(b.file.Guard(func() error {
		if err := b.client.Check(); err != nil {
			return err
		}
		return do()
	}))
}

// noteDamage returns err, and stops all further offers if it is damage. The caller holds b.mu.
func (b *Backend) noteDamage(err error) error {
	if b.broken == nil && errors.Is(err, shm.ErrDamaged) {
		b.broken = err
	}
	return err
}

// Space leaves areas out of the total, so that rings may grow into the same part of the rest as they
// would of an empty region.
func (b *Backend) Space() shm.Space {
	s := shm.Space{Total: b.client.Capacity()}
	// With an error nothing is free, and the next Offer says why.
	_ = b.use(func() error {
		inAreas, err := b.client.AreaBytes()
		if err != nil {
			return err
		}
		s.Free, err = b.client.PageTable.FreeBytes()
		s.Total = max(s.Total-inAreas, s.Free, shm.PageSize)
		s = b.quota.scale(s)
		return err
	})
	return s
}

func (b *Backend) Offer(peer shm.Identity, size int) (shm.Pages, shm.Ticket, error) {
	if err := shm.CheckRequest(b.Identity(), peer, size); err != nil {
		return nil, nil, err
	}
	var p *pages
	err := b.use(func() (err error) {
		p, err = b.offer(size)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	ticket := binary.LittleEndian.AppendUint32(nil, uint32(p.extent.First))
	ticket = binary.LittleEndian.AppendUint32(ticket, p.extent.Generation)
	return p, append(ticket, b.client.ID[:]...), nil
}

// offer allocates pages that count against the share. It runs within use.
func (b *Backend) offer(size int) (*pages, error) {
	if err := b.quota.check(b.file.Path(), int64(size)); err != nil {
		return nil, err
	}
	e, err := b.client.Allocate(size / shm.PageSize)
	if err != nil {
		return nil, err
	}
	return b.openPages(e, layout.Owner)
}

func (b *Backend) Map(peer shm.Identity, ticket shm.Ticket, size int) (shm.Pages, error) {
	if err := shm.CheckRequest(b.Identity(), peer, size); err != nil {
		return nil, err
	}
	if len(ticket) != ticketSize {
		return nil, fmt.Errorf("a region's ticket has %d bytes, not %d", ticketSize, len(ticket))
	}
	e := layout.Extent{First: int(binary.LittleEndian.Uint32(ticket)), Pages: size / shm.PageSize, Generation: binary.LittleEndian.Uint32(ticket[4:])}
	var p *pages
	err := b.use(func() (err error) {
		if !bytes.Equal(ticket[8:], b.client.ID[:]) || e.First+e.Pages > b.client.Pages {
			return shm.ErrStale
		}
		if err := b.client.PageTable.Join(e, b.client.Process.ID); err != nil {
			return err
		}
		p, err = b.openPages(e, layout.Reader)
		return err
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// openPages turns an extent that was just allocated or joined into pages, or gives it
// back. It runs within use.
func (b *Backend) openPages(e layout.Extent, role layout.Role) (*pages, error) {
	if err := b.prepare(e, role); err != nil {
		return nil, err
	}
	p := &pages{backend: b, extent: e, role: role, mem: b.client.BytesOf(e.First, e.Pages)}
	if role == layout.Owner {
		b.quota.offered += int64(len(p.mem))
	}
	b.open[p] = struct{}{}
	return p, nil
}

// prepare makes an extent that was just allocated or joined fit for use, or gives it back.
// It runs within use.
func (b *Backend) prepare(e layout.Extent, role layout.Role) error {
	c := b.client
	mem := c.BytesOf(e.First, e.Pages)
	// The guest may have been paused and reclaimed since the last check.
	err := c.Check()
	if err == nil && role == layout.Owner {
		err = c.Reserve(c.OffsetOf(e.First), int64(len(mem)))
	}
	if err != nil {
		// Damage that this meets, the next call meets too.
		_ = c.PageTable.Undo(e, role, c.Process.ID)
		return err
	}
	if role == layout.Owner {
		// An earlier release of xensock frees pages without clearing them.
		for page := range slices.Chunk(mem, shm.PageSize) {
			// After a migration, these pages may be another guest's.
			if c.Replaced() {
				return c.CheckHeader()
			}
			clear(page)
		}
	}
	return nil
}

// exemptPage allocates a page that does not count against the share, which is for rings.
// It runs within use.
func (b *Backend) exemptPage() (*pages, error) {
	e, err := b.client.Allocate(1)
	if err != nil {
		return nil, err
	}
	p, err := b.openPages(e, layout.Owner)
	if err != nil {
		return nil, err
	}
	p.exempt = true
	b.quota.offered -= shm.PageSize
	return p, nil
}

// Publish keeps the status in an offer of one page that is made to nobody. Readers know
// it by its first bytes, and it goes with the process as any page does.
func (b *Backend) Publish(status []byte) error {
	return b.use(func() error {
		b.showLife()
		if b.statusPage == nil {
			page, err := b.exemptPage()
			if err != nil {
				return err
			}
			b.statusPage = page
		}
		n := copy(b.statusPage.mem, status)
		clear(b.statusPage.mem[n:])
		return nil
	})
}

func (b *Backend) Health() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil
	}
	c := b.client
	var health error
	gone := b.file.Guard(func() error {
		if c.Replaced() {
			return c.CheckHeader()
		}
		if c.CheckHeader() != nil {
			return nil // A stray write stops new offers, but is no sign that the rings have moved.
		}
		if err := cmp.Or(c.Check(), b.checkAreas()); err != nil {
			health = shm.Explain(shm.ErrLost, "%v", err)
		} else {
			health = c.CheckDrain(c.Kernel)
		}
		return nil
	})
	if gone != nil {
		health = fmt.Errorf("%w: region %s was removed, replaced or cut short while in use (move a guest with xsctl migrate, or run xsctl drain first)", shm.ErrLost, c.Path())
	}
	if errors.Is(health, shm.ErrLost) && b.broken == nil {
		b.broken = errors.Join(shm.ErrDamaged, health)
	}
	return health
}

func (p *pages) Bytes() []byte { return p.mem }

// Close clears the pages if the other end has let go already. That can take long in
// uncached memory, so it does not keep the back end's other users waiting.
func (p *pages) Close() error {
	b := p.backend
	b.releasing.RLock()
	defer b.releasing.RUnlock()
	if !b.forget(p) {
		return nil
	}
	err := b.file.Guard(func() error { return b.client.Release(p.extent, p.role) })

	b.mu.Lock()
	defer b.mu.Unlock()
	return b.noteDamage(err)
}

// forget takes p off the list of open pages, and reports whether it was there.
func (b *Backend) forget(p *pages) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, open := b.open[p]; !open {
		return false
	}
	delete(b.open, p)
	if p.role == layout.Owner && !p.exempt {
		b.quota.offered -= int64(len(p.mem))
	}
	return true
}

// Close returns once all clearing is done, including what other goroutines began.
func (b *Backend) Close() (err error) {
	b.closing.Do(func() { err = b.close() })
	return err
}

func (b *Backend) close() (failure error) {
	b.mu.Lock()
	b.closed = true
	// The kernel must be done with the slot before the next process gets it.
	if b.endLife != nil {
		b.endLife()
	}
	var open []io.Closer
	for p := range b.open {
		open = append(open, p)
	}
	for a := range b.areas {
		open = append(open, a)
	}
	b.mu.Unlock()

	for _, p := range open {
		if err := p.Close(); err != nil {
			failure = err
		}
	}

	b.releasing.Lock()
	defer b.releasing.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	// A slot that may still hold pages is left for a sweep.
	if b.broken == nil {
		failure = b.file.Guard(b.client.Detach)
	}
	return errors.Join(failure, b.file.Close())
}
