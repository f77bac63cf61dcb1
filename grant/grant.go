// Package grant offers pages to one peer and maps a peer's offer.
//
// Only the process that offers pages writes them. It hands the peer a
// [Ticket] by some other channel, and the pages live until both have closed
// them or died. That Map succeeds does not prove that the pages are the ones
// the peer meant: the caller checks a random value in them.
//
// Tickets and the contents of shared memory are not trusted: nonsense in either
// gives an error, never an access out of bounds. The kernel, the hypervisor and
// xenstore are trusted. Whoever can open a region can read and write all its
// pages, whatever they were offered for.
package grant

import (
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/memfd"
	"github.com/xensock/xensock/internal/shm/xen"
)

// PageSize is the unit of every offer, whatever the machine's own page size.
const PageSize = shm.PageSize

// Kind names a back end, and its String method gives "local", "region" or "xen". The numbers
// travel between peers, which try the back ends that they have in common from the lowest up.
type Kind = shm.Kind

// The back ends.
const (
	Local  = shm.Local  // a sealed memfd, between processes of one kernel
	Region = shm.Region // an allocator over memory that the hypervisor shares
	Xen    = shm.Xen    // grant tables, between two domains
)

// DomainID is a uint32 that numbers a guest among those of one host or region. The same
// number turns up on other hosts, and for other guests later.
type DomainID = shm.DomainID

// NoDomain stands where a back end gives no domain ID.
const NoDomain = shm.NoDomain

// Identity is what a peer must know of a process to share pages with it. Sharing is worth a
// try only where Kind and Scope are equal. A Xen guest cannot tell which host it is on.
//
//	Kind   Kind
//	Scope  [16]byte // names the kernel or the region; zero under Xen
//	Domain DomainID
type Identity = shm.Identity

// A Ticket is the bytes that tell a peer how to map one offer. Only the back end reads it.
type Ticket = shm.Ticket

// Pages is one end's reference to the memory of an offer.
//
//	Bytes() []byte // starts at a page boundary, and must not be touched after Close
//	Close() error  // does not affect the other end
type Pages = shm.Pages

// Space is how much a back end can offer.
//
//	Free, Total int64 // in bytes
type Space = shm.Space

// A Backend is one way to share pages. It is safe for concurrent use.
//
//	Identity() Identity
//	Offer(peer Identity, size int) (Pages, Ticket, error)
//	Map(peer Identity, ticket Ticket, size int) (Pages, error)
//	Space() Space
//	Close() error
//
// Offer returns zeroed pages for peer to read. Their size is a positive multiple of
// PageSize, and the ticket is good for one Map until they are closed. Map returns the
// pages that peer offered, which must be of that size and may be read only. Space lets
// callers leave room for others. Close also closes all Pages that are still open.
type Backend = shm.Backend

// A Notifier is a Backend that carries events between the two ends as well.
//
//	Join(own, peer Pages, gone func(error)) (Events, error)
//
// Join connects one offer to a peer with one from it, and both ends call it. Do so only
// after the random value has proved the peer's pages: on another host, the same ticket may
// name a stranger's event channel. gone is called once, from another goroutine, if the
// peer's process or guest dies with its pages open. A peer that closes them is not gone.
type Notifier = shm.Notifier

// Events are the wake-ups between two ends. Close them before the pages. Only one
// goroutine at a time may Wait.
//
//	Wake()      // makes the peer's current or next Wait return
//	Wait()      // sleeps until Wake, Interrupt or Close; may return for no reason
//	Interrupt() // makes this end's current or next Wait return
//	Close() error
type Events = shm.Events

var (
	// ErrElsewhere means that a ticket names nothing here, as when the peer is on
	// another host.
	ErrElsewhere = shm.ErrElsewhere
	// ErrGuestGone is what gone hears when it was not only the process that ended.
	ErrGuestGone = shm.ErrGuestGone
	// ErrNoSpace means that pages have run out. A smaller offer may succeed.
	ErrNoSpace = shm.ErrNoSpace
	// ErrAbsent means that the machine has no device for a back end.
	ErrAbsent = shm.ErrAbsent
	// ErrDamaged means that shared bookkeeping makes no sense any more. The back
	// end makes no further offers; pages that are open stay usable.
	ErrDamaged = shm.ErrDamaged
	// ErrDrained means that this guest is to do without a back end for now, as
	// before a migration. Pages that are open stay usable, and should be closed.
	ErrDrained = shm.ErrDrained
	// ErrLost means that a back end's pages are no longer the ones that its peers
	// see. Nothing that is read from them can be believed.
	ErrLost = shm.ErrLost
)

// Standing returns nil while a back end is fit for use, and else an error that
// wraps [ErrDrained] or [ErrLost]. Either is cured only by opening it anew. A
// program that holds pages for long should ask about once a second.
func Standing(b Backend) error {
	if d, ok := b.(shm.Driver); ok {
		return d.Health()
	}
	return nil
}

// OpenLocal returns the back end for peers that share this kernel and network
// namespace. They may be in other PID or mount namespaces, or be other users.
func OpenLocal() (Backend, error) { return memfd.Open() }

// OpenXen returns the back end for peers in other domains of a Xen host, or in
// this one. It is a [Notifier]. Its Join takes over the last 64 bytes of the
// first page of the offer.
//
// Offers to one domain share an index, which costs one more page while any of
// them is open.
func OpenXen() (Backend, error) { return xen.Open() }

// XenHostID returns the host ID that "xsctl xen host-id" has set for this guest
// from dom0. It is empty if none was set, or if this is no Xen domain.
func XenHostID() (id string, err error) { return xen.HostID() }

// DrainXen asks this guest to stop using grants. From then on [OpenXen] and
// [Standing] give [ErrDrained], until [ResumeXen] or until the guest has been
// restored or migrated. The error wraps [ErrAbsent] if this is no Xen domain.
func DrainXen() error { return xen.Drain() }

// ResumeXen undoes [DrainXen]. It is no error if the guest was not drained.
func ResumeXen() error { return xen.Resume() }
