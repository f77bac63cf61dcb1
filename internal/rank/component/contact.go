package component

import (
	"crypto/rand"

	"github.com/xensock/xensock/internal/rank/listen"
	"github.com/xensock/xensock/modex"
)

// A Contact is what peers need to call a process: its secret and its ports. Components
// that are opened in turn from one Contact can each be reached with the address record
// of any of them. A Contact serves one component at a time.
type Contact struct {
	secret modex.Secret
	ports  listen.Reservation
	// reused is set once a component has closed. Peers may still go by its record.
	reused bool
}

// NewContact returns one with a new secret, and no ports yet.
func NewContact() *Contact {
	contact := new(Contact)
	rand.Read(contact.secret[:])
	return contact
}

// Keep holds the ports of a component that has been closed, until the next Open.
func (contact *Contact) Keep(closed *Component) {
	contact.reused = true
	contact.ports = listen.Reserve(closed.Self.Addrs)
}
