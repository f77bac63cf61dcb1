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
	"errors"
	"fmt"
)

// PageSize is the unit of every offer, whatever the machine's own page size.
const PageSize = 4096

// Kind names a back end. The numbers travel between peers, which try the back
// ends that they have in common from the lowest up.
type Kind uint8

// The back ends.
const (
	Local  Kind = 1 // a sealed memfd, between processes of one kernel
	Region Kind = 2 // an allocator over memory that the hypervisor shares
	Xen    Kind = 3 // grant tables, between two domains
)

func (k Kind) String() string {
	switch k {
	case Local:
		return "local"
	case Region:
		return "region"
	case Xen:
		return "xen"
	}
	return fmt.Sprintf("back end %d", uint8(k))
}

// DomainID numbers a guest among those of one host or region. The same number
// turns up on other hosts, and for other guests later.
type DomainID uint32

// NoDomain stands where a back end gives no domain ID.
const NoDomain DomainID = 1<<32 - 1

// Identity is what a peer must know of a process to share pages with it.
type Identity struct {
	Kind Kind
	// Scope names the memory that the back end reaches: one kernel, or one
	// region. Sharing is worth a try only where Kind and Scope are equal. A Xen
	// guest cannot tell which host it is on, so its Scope is zero.
	Scope  [16]byte
	Domain DomainID
}

// A Ticket tells a peer how to map one offer. Only the back end reads it.
type Ticket []byte

// Pages is one end's hold on an offer.
type Pages interface {
	// Bytes returns the memory, which starts at a page boundary. Nothing may
	// touch it after Close.
	Bytes() []byte
	// Close gives up this end's hold. The other end's is not affected.
	Close() error
}

// Space is how much a back end can offer, in bytes.
type Space struct {
	Free, Total int64
}

// A Backend is one way to share pages. It is safe for concurrent use.
type Backend interface {
	Identity() Identity
	// Offer returns size bytes of zeroed pages for peer to read. The size is a
	// positive multiple of PageSize. The ticket is good for one Map, until the
	// pages are closed.
	Offer(peer Identity, size int) (Pages, Ticket, error)
	// Map returns the pages that peer offered, which must be size bytes long.
	// They may be read only.
	Map(peer Identity, ticket Ticket, size int) (Pages, error)
	// Space reports how much is left, so that callers can leave room for others.
	Space() Space
	// Close releases the back end, and all Pages that are still open.
	Close() error
}

// A Notifier is a Backend that carries events between the two ends as well.
type Notifier interface {
	// Join connects one offer to a peer with one from it. Call it only after the
	// random value has proved the peer's pages: on another host, the same ticket
	// may name a stranger's event channel. Both ends join, and may then Wake.
	//
	// gone is called once, from another goroutine, if the peer's process or guest
	// dies with its pages open. A peer that closes them is not gone.
	Join(own, peer Pages, gone func(error)) (Events, error)
}

// Events are the wake-ups between two ends. Close them before the pages.
type Events interface {
	// Wake makes the peer's current or next Wait return.
	Wake()
	// Wait sleeps until the peer has called Wake since the last Wait, or until
	// Interrupt or Close. It may also return for no reason. It is for one
	// goroutine at a time.
	Wait()
	// Interrupt makes this end's current or next Wait return.
	Interrupt()
	Close() error
}

var (
	// ErrElsewhere means that a ticket names nothing here, as when the peer is on
	// another host.
	ErrElsewhere = errors.New("the peer is on another host")
	// ErrGuestGone is what gone hears when it was not only the process that ended.
	ErrGuestGone = errors.New("the peer's guest was destroyed or has left this host")
	// ErrNoSpace means that pages have run out. A smaller offer may succeed.
	ErrNoSpace = errors.New("out of shared pages")
	// ErrAbsent means that the machine has no device for a back end.
	ErrAbsent = errors.New("no shared-memory device")
	// ErrDamaged means that shared bookkeeping makes no sense any more. The back
	// end makes no further offers; pages that are open stay usable.
	ErrDamaged = errors.New("shared memory is damaged")
)
