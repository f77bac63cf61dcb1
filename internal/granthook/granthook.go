// Package granthook names what package grant's back ends do for the rest of this
// module, beyond their public interface.
package granthook

import (
	"sync/atomic"

	"github.com/xensock/xensock/internal/sys/xen"
)

// Slots is the number of callers that a listener serves at once. It is part of
// the region's format.
const Slots = 16

// A Process is one tenant of a process slot in a region. Any value is safe to use.
type Process struct {
	Slot, Word uint64
}

// A Page is one hold on a page, as grant.Pages is.
type Page interface {
	Bytes() []byte
	Close() error
}

// A Region is the region back end. Alive and Bell must not be used after its Close.
type Region interface {
	// Enrol returns this process, whose death shows in the region from now on.
	Enrol() (Process, error)
	// Alive reports false once an enrolled process is known to have ended.
	Alive(Process) bool
	// DomainOf returns the guest in which a process says that it runs.
	DomainOf(Process) uint32
	// Bell returns a word that anyone may set bits in, to get the process's
	// attention. It is no page, so it is harmless to ring for one that is gone.
	Bell(Process) *atomic.Uint32
	// Post makes an empty mailbox for a port of this guest. The error wraps
	// EADDRINUSE if a living process has one. Enrol first.
	Post(port uint16) (Mailbox, error)
	// Take claims a page from a mailbox, and names the process that stocked it.
	// The page is nil if all are taken. The error wraps ECONNREFUSED if no living
	// process has that mailbox.
	Take(domain uint32, port uint16) (Page, Process, error)
}

// A Mailbox lists a page in each of its slots, for one caller to take and write.
// It is for one goroutine at a time.
type Mailbox interface {
	// Stock lists a new page, once prepare has seen it.
	Stock(slot int, prepare func(page []byte)) (Page, error)
	// Taken reports whether a caller has taken the page that a slot lists.
	Taken(slot int) bool
	// Close frees the port. The pages in the slots are closed separately.
	Close() error
}

// Xen is the Xen back end.
type Xen interface {
	// Store returns the back end's connection to xenstore.
	Store() (*xen.Store, error)
}

// A Parker is the Events of the Xen back end.
type Parker interface {
	// Park is Wait for a goroutine that is in no hurry: it never keeps its thread.
	Park()
}

// A Bulletin is a back end that shows a process's card to those who inspect it.
type Bulletin interface {
	// Show replaces the card. The first call takes a page, and enrols the process.
	Show(sheet []byte) error
}
