package pool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/xensock/xensock/internal/shm"
)

// An AreaTicket is the back end's kind (1 byte), its scope (16), the length of its own ticket (1), and that ticket.
type AreaTicket [64]byte

const (
	ticketScopeAt  = 1
	ticketLengthAt = 17
	ticketBodyAt   = 18
)

// An Area is a [shm.Area] that keeps its back end open until it is released. So a drain waits for it.
// It is not safe for concurrent use, except for Health.
type Area struct {
	shm.Area
	ref      *Ref
	released bool
}

// OfferArea offers an area in the back end that the most peers have. Each peer is given by all the
// identities that it may have. If none of those is open here, the peers may have moved with this
// guest, and it takes the first region.
func (v *View) OfferArea(peers [][]shm.Identity, size int) (*Area, AreaTicket, error) {
	ref := v.Acquire()
	defer ref.Close()
	backend, reader := ref.chooseForArea(peers)
	if backend == nil {
		return nil, AreaTicket{}, ref.noBackendForArea()
	}
	area, body, err := backend.(shm.AreaSharer).OfferArea(reader, size)
	if err != nil {
		return nil, AreaTicket{}, err
	}
	id := backend.Identity()
	ticket := AreaTicket{0: byte(id.Kind), ticketLengthAt: byte(len(body))}
	copy(ticket[ticketScopeAt:], id.Scope[:])
	copy(ticket[ticketBodyAt:], body)
	return &Area{Area: area, ref: ref.Only(backend)}, ticket, nil
}

// chooseForArea returns nil if no back end will do. In Xen, only the peers of one domain count.
func (r *Ref) chooseForArea(peers [][]shm.Identity) (best shm.Backend, reader shm.DomainID) {
	most := 0
	for _, backend := range r.List {
		if _, shares := backend.(shm.AreaSharer); !shares {
			continue
		}
		own := backend.Identity()
		if best == nil && own.Kind == shm.Region {
			best = backend
		}
		counts := map[shm.DomainID]int{}
		for _, identities := range peers {
			i := slices.IndexFunc(identities, func(id shm.Identity) bool { return id.Kind == own.Kind && id.Scope == own.Scope })
			if i < 0 {
				continue
			}
			domain := shm.NoDomain
			if own.Kind == shm.Xen {
				domain = identities[i].Domain
			}
			counts[domain]++
			if counts[domain] > most {
				best, reader, most = backend, domain, counts[domain]
			}
		}
	}
	return best, reader
}

func (r *Ref) noBackendForArea() error {
	return errors.New(cmp.Or(r.Unavailable, "this process shares no region with its peers, and has no link to their guests on Xen's grants (see why in the report's line for each peer)"))
}

// MapArea maps the area that another process's OfferArea has returned.
func (v *View) MapArea(ticket AreaTicket, size int) (*Area, error) {
	kind, scope, length := shm.Kind(ticket[0]), [16]byte(ticket[ticketScopeAt:]), int(ticket[ticketLengthAt])
	if length == 0 || length > shm.MaxAreaTicket {
		return nil, errors.New("the ticket names no area")
	}
	ref := v.Acquire()
	defer ref.Close()
	for _, backend := range ref.List {
		id := backend.Identity()
		sharer, shares := backend.(shm.AreaSharer)
		if !shares || id.Kind != kind || id.Scope != scope {
			continue
		}
		area, err := sharer.MapArea(ticket[ticketBodyAt:][:length], size)
		if err != nil {
			return nil, err
		}
		return &Area{Area: area, ref: ref.Only(backend)}, nil
	}
	return nil, fmt.Errorf("the area is in %v memory that this process lacks: %w", kind, ref.noBackendForArea())
}

// Health is that of the area's back end, as [Ref.Health] gives it. It means nothing after Release.
func (a *Area) Health() error { return a.ref.Health() }

func (a *Area) Release() error {
	defer a.closeRef()
	return a.Area.Release()
}

func (a *Area) Close() error {
	defer a.closeRef()
	return a.Area.Close()
}

func (a *Area) closeRef() {
	if !a.released {
		a.released = true
		a.ref.Close()
	}
}
