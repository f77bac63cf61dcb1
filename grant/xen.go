package grant

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/xensock/xensock/internal/granthook"
	"github.com/xensock/xensock/internal/sys/xen"
)

// xenBackend shares pages through grant tables. It trusts its own kernel, the
// hypervisor and xenstore, and no peer.
type xenBackend struct {
	self      xen.Domain
	store     *xen.Store
	allocator *xen.Allocator
	mapper    *xen.Mapper

	mu        sync.Mutex
	closed    bool
	announced bool // this guest's presence node is known to exist
	ledger    xenLedger
	indexes   []*xenIndex
	offers    map[*xenOffer]struct{}
	views     map[*xenView]struct{}
	used      map[xenEntry]struct{} // tickets that were mapped
	usedLimit int                   // the size at which used is next pruned
	watches   map[xen.Domain]*xenWatch
	lingering []*xenOffer
	sweeper   *time.Timer // nil unless a sweep is due
}

var errNotXen = fmt.Errorf("%w: this machine is not a Xen domain", ErrAbsent)

// OpenXen returns the back end for peers in other domains of a Xen host, or in
// this one. It is a [Notifier]. Its Join takes over the last 64 bytes of the
// first page of the offer.
//
// Offers to one domain share an index, which costs one more page while any of
// them is open.
func OpenXen() (Backend, error) {
	if !xen.Present() {
		return nil, errNotXen
	}
	if size := os.Getpagesize(); size != xen.PageSize {
		return nil, fmt.Errorf("this kernel has pages of %d bytes, and Xen's grant devices need %d (boot a kernel with 4 KiB pages)", size, xen.PageSize)
	}
	b := &xenBackend{
		offers:  make(map[*xenOffer]struct{}),
		views:   make(map[*xenView]struct{}),
		used:    make(map[xenEntry]struct{}),
		watches: make(map[xen.Domain]*xenWatch),
	}
	if err := b.openDevices(); err != nil {
		return nil, errors.Join(err, b.closeDevices())
	}
	b.ledger = newXenLedger(b.allocator.Fd())
	return b, nil
}

func (b *xenBackend) openDevices() (err error) {
	if b.allocator, err = xen.OpenAllocator(); err != nil {
		return err
	}
	if b.mapper, err = xen.OpenMapper(); err != nil {
		return err
	}
	if err = xen.PrepareChannels(); err != nil {
		return err
	}
	if b.store, err = xen.OpenStore(); err != nil {
		return err
	}
	if b.self, err = b.store.Self(); err != nil {
		return err
	}
	return checkXenDrain(b.store)
}

func (b *xenBackend) closeDevices() error {
	return errors.Join(closeIfOpen(&b.store), closeIfOpen(&b.mapper), closeIfOpen(&b.allocator))
}

// closeIfOpen closes what slot holds, if anything, and empties it.
func closeIfOpen[T any, P interface {
	*T
	io.Closer
}](slot *P) error {
	open := *slot
	if open == nil {
		return nil
	}
	*slot = nil
	return open.Close()
}

// XenHostID returns the host ID that "xsctl xen host-id" has set for this guest
// from dom0. It is empty if none was set, or if this is no Xen domain.
func XenHostID() (id string, err error) {
	if !xen.Present() {
		return "", nil
	}
	err = withStore(func(s *xen.Store) (err error) {
		id, err = s.HostID()
		return err
	})
	return id, err
}

var _ granthook.Xen = (*xenBackend)(nil)

func (b *xenBackend) Store() (*xen.Store, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, errClosed
	}
	return b.store, nil
}

func (b *xenBackend) Identity() Identity { return Identity{Kind: Xen, Domain: DomainID(b.self)} }

// peerDomain checks the arguments of Offer or Map.
func (b *xenBackend) peerDomain(peer Identity, size int) (xen.Domain, error) {
	if err := checkRequest(b.Identity(), peer, size); err != nil {
		return 0, err
	}
	if peer.Domain > DomainID(xen.MaxDomain) {
		return 0, fmt.Errorf("the peer claims domain ID %d, and Xen's end at %d", peer.Domain, xen.MaxDomain)
	}
	return xen.Domain(peer.Domain), nil
}

func (b *xenBackend) Space() Space {
	limit, _ := xen.Limit() // with an error it is zero, and the next Offer says why
	total := min(limit, xenCeiling)
	space := Space{Total: int64(total) * PageSize}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return space
	}
	b.sweep()
	if granted, err := b.ledger.count(); err == nil {
		space.Free = int64(max(total-granted, 0)) * PageSize
	}
	return space
}

func (b *xenBackend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil
	}
	b.closed = true
	var err error
	for v := range b.views {
		err = errors.Join(err, v.close())
	}
	for o := range b.offers {
		err = errors.Join(err, o.close())
	}
	return errors.Join(err, b.endLingering(), b.closeDevices())
}
