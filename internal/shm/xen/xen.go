// Package xen is the back end that shares pages through Xen's grant tables, and
// wakes peers through event channels. It trusts its own kernel, the hypervisor and
// xenstore, and no peer.
package xen

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
)

// A Backend is one process's use of the grant tables. It is a [shm.Notifier] and a [shm.AreaSharer].
type Backend struct {
	self      sysxen.Domain
	store     *sysxen.Store
	allocator *sysxen.Allocator
	mapper    *sysxen.Mapper
	interlock *sysxen.Interlock // is held while an offer or a mapping is open

	// mu guards the fields below, and every offer, mappedOffer, area and Events. The
	// caller of any unexported method of those holds it, unless the method says otherwise.
	mu         sync.Mutex
	closed     bool
	offers     map[*offer]bool       // those that are open
	mapped     map[*mappedOffer]bool // likewise
	areas      map[area]bool         // likewise
	granter    granter
	areaLedger ledger // counts the granted pages that are in areas, by locks on gntdev
	indexes    ownIndexes
	peers      peerIndexes
	presence   presence
	lingering  lingerList
}

// An area is an ownArea or a mappedArea.
type area interface{ close() error }

var errNotXen = fmt.Errorf("%w: this machine is not a Xen domain", shm.ErrAbsent)

// Open opens the Xen devices. It fails while the guest is drained.
func Open() (shm.Driver, error) {
	if !sysxen.Present() {
		return nil, errNotXen
	}
	if size := os.Getpagesize(); size != sysxen.PageSize {
		return nil, fmt.Errorf("this kernel has pages of %d bytes, and Xen's grant devices need %d (boot a kernel with 4 KiB pages)", size, sysxen.PageSize)
	}
	b := &Backend{offers: make(map[*offer]bool), mapped: make(map[*mappedOffer]bool), areas: make(map[area]bool)}
	if err := b.openDevices(); err != nil {
		return nil, errors.Join(err, b.closeDevices())
	}
	b.interlock = sysxen.NewInterlock(b.store)
	b.granter = granter{b.allocator, newLedger(b.allocator.Fd())}
	b.areaLedger = newLedger(b.mapper.Fd())
	b.indexes = ownIndexes{granter: &b.granter}
	b.peers = peerIndexes{self: b.self, mapper: b.mapper, used: make(map[entry]struct{})}
	b.presence = presence{mu: &b.mu, self: b.self, store: b.store, watches: make(map[sysxen.Domain]*domainWatch)}
	b.lingering = lingerList{mu: &b.mu}
	return b, nil
}

func (b *Backend) openDevices() (err error) {
	if b.allocator, err = sysxen.OpenAllocator(); err != nil {
		return err
	}
	if b.mapper, err = sysxen.OpenMapper(); err != nil {
		return err
	}
	if err = sysxen.PrepareChannels(); err != nil {
		return err
	}
	if b.store, err = sysxen.OpenStore(); err != nil {
		return err
	}
	if b.self, err = b.store.Self(); err != nil {
		return err
	}
	return checkDrain(b.store)
}

func (b *Backend) closeDevices() error {
	return errors.Join(closeIfOpen(b.store), closeIfOpen(b.mapper), closeIfOpen(b.allocator))
}

func closeIfOpen[T any, P interface {
	*T
	io.Closer
}](p P) error {
	if p == nil {
		return nil
	}
	return p.Close()
}

// HostID returns the host ID that dom0 has set for this guest, or "".
func HostID() (id string, err error) {
	if !sysxen.Present() {
		return "", nil
	}
	err = withStore(func(s *sysxen.Store) (err error) {
		id, err = s.HostID()
		return err
	})
	return id, err
}

// Store returns the connection to xenstore, which is closed with the back end.
func (b *Backend) Store() (*sysxen.Store, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, shm.ErrClosed
	}
	return b.store, nil
}

func (b *Backend) Identity() shm.Identity {
	return shm.Identity{Kind: shm.Xen, Domain: shm.DomainID(b.self)}
}

func (b *Backend) Memory() shm.Memory { return shm.Memory{} }

// peerDomain checks the arguments of Offer or Map.
func (b *Backend) peerDomain(peer shm.Identity, size int) (sysxen.Domain, error) {
	if err := shm.CheckRequest(b.Identity(), peer, size); err != nil {
		return 0, err
	}
	if peer.Domain > shm.DomainID(sysxen.MaxDomain) {
		return 0, fmt.Errorf("the peer claims domain ID %d, and Xen's end at %d", peer.Domain, sysxen.MaxDomain)
	}
	return sysxen.Domain(peer.Domain), nil
}

// Space leaves areas out of the total, so that rings may grow into the same part of the rest as they
// would of the whole budget.
func (b *Backend) Space() shm.Space {
	limit, _ := sysxen.Limit() // with an error it is zero, and the next Offer says why
	total := min(limit, maxGrants)
	space := shm.Space{Total: int64(total) * shm.PageSize}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return space
	}
	b.lingering.sweep()
	if granted, err := b.granter.ledger.count(); err == nil {
		space.Free = int64(max(total-granted, 0)) * shm.PageSize
	}
	if inAreas, err := b.areaLedger.count(); err == nil && inAreas > 0 {
		space.Total = max(space.Total-int64(inAreas)*shm.PageSize, space.Free, shm.PageSize)
	}
	return space
}

func (b *Backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil
	}
	b.closed = true
	var err error
	for a := range b.areas {
		err = errors.Join(err, a.close())
	}
	for v := range b.mapped {
		err = errors.Join(err, v.close())
	}
	for o := range b.offers {
		err = errors.Join(err, o.close())
	}
	return errors.Join(err, b.lingering.close(), b.closeDevices())
}

// Drain marks this guest as drained in xenstore. It also clears the interlock, if all
// processes that held it have died.
func Drain() error {
	return withStore(func(s *sysxen.Store) error {
		err := s.Write(sysxen.DrainedKey, "1")
		if err != nil {
			return err
		}
		return sysxen.NewInterlock(s).Release()
	})
}

// Resume removes the mark, if there is one.
func Resume() error {
	return withStore(func(s *sysxen.Store) error {
		if err := s.Remove(sysxen.DrainedKey); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}

func withStore(do func(*sysxen.Store) error) error {
	if !sysxen.Present() {
		return errNotXen
	}
	store, err := sysxen.OpenStore()
	if err != nil {
		return err
	}
	defer store.Close()
	return do(store)
}

func checkDrain(store *sysxen.Store) error {
	if _, err := store.Read(sysxen.DrainedKey); err != nil {
		return nil
	}
	return fmt.Errorf("%w, as for a migration, and does without Xen's grants (xsctl resume ends that)", shm.ErrDrained)
}

// Health reports nothing if xenstore does not answer.
func (b *Backend) Health() error {
	store, err := b.Store()
	if err != nil {
		return nil
	}
	if now, err := store.Self(); err == nil && now != b.self {
		return fmt.Errorf("%w: this guest was domain %d and is now %d, so it was restored or migrated with grants in use (run xsctl drain in it first)", shm.ErrLost, b.self, now)
	}
	_ = b.interlock.Renew() // the next check tries again
	return checkDrain(store)
}

// explainRefusal puts the hypervisor's answer about peer's grants or event channels
// into words.
func explainRefusal(err error, self, peer sysxen.Domain) error {
	errno, _ := err.(unix.Errno) //nolint:errorlint // a wrapped errno is from opening a device, and has its own cure
	status, isStatus := errors.AsType[sysxen.Status](err)
	switch {
	case status == sysxen.Denied, errno == unix.EPERM, errno == unix.EACCES:
		return shm.Explain(fs.ErrPermission, "Xen's security policy (SILO, or a FLASK rule) forbids domains %d and %d to share pages and events (boot Xen with xsm=dummy, or allow it in the FLASK policy)", self, peer)
	case status == sysxen.BadDomain, errno == unix.ESRCH:
		return fmt.Errorf("%w: this one has no domain %d", shm.ErrElsewhere, peer)
	case isStatus && status != sysxen.Again:
		return noSuchOffer(self, peer)
	case errno == unix.ENOSPC:
		return shm.Explain(shm.ErrNoSpace, "out of event channels: a link needs 2, or 4 without a network, and this guest has used all that it may have, 1023 by default (raise max_event_channels in its xl configuration)")
	}
	return fmt.Errorf("cannot reach domain %d: %w", peer, err)
}

func noSuchOffer(self, peer sysxen.Domain) error {
	return fmt.Errorf("%w, or has withdrawn its pages: domain %d here has no such offer for domain %d", shm.ErrElsewhere, peer, self)
}

// mapError is for an offer that is open, and yet cannot be mapped.
func mapError(pages int, owner sysxen.Domain, err error) error {
	var cure string
	// Whatever the hypervisor refuses gives EINVAL.
	if errors.Is(err, unix.EINVAL) {
		cure = "if this guest maps many, raise max_maptrack_frames in its xl configuration"
	}
	return shm.WithCure(fmt.Errorf("cannot map %d pages that domain %d offers: %w", pages, owner, err), cure)
}

// outOfPages is for an offer that the ledger has no room for.
func outOfPages(wanted, granted, limit int) error {
	if limit >= maxGrants {
		return fmt.Errorf("%w: %d wanted, and this guest has granted %d of the %d that xensock takes at most, to leave grants for disks and networks (use smaller rings)",
			shm.ErrNoSpace, wanted, granted, maxGrants)
	}
	return fmt.Errorf("%w: %d wanted, and this guest has granted %d of its %d (%s)", shm.ErrNoSpace, wanted, granted, limit, raiseLimit)
}

var raiseLimit = fmt.Sprintf(`raise the "limit" parameter of the xen_gntalloc module: echo %d > %s`, maxGrants, sysxen.LimitFile)
