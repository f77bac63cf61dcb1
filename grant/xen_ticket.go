package grant

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"

	"github.com/xensock/xensock/internal/sys/xen"
)

const xenTicketVersion = 1

// A xenTicket travels as its head and then its refs, in little-endian order.
type xenTicket struct {
	xenTicketHead
	refs []xen.Ref
}

type xenTicketHead struct {
	Version uint8
	Nonce   [16]byte // makes the stamp differ when all the numbers are reused
	Index   xen.Ref
	Slot    uint16
	Port    xen.Port
}

func newXenTicket(index xen.Ref, slot uint16, port xen.Port, refs []xen.Ref) Ticket {
	head := xenTicketHead{Version: xenTicketVersion, Index: index, Slot: slot, Port: port}
	rand.Read(head.Nonce[:])
	// Append fails only for types of no fixed size.
	ticket, _ := binary.Append(nil, binary.LittleEndian, head)
	ticket, _ = binary.Append(ticket, binary.LittleEndian, refs)
	return ticket
}

func parseXenTicket(ticket Ticket, pages int) (t xenTicket, err error) {
	if len(ticket) > 0 && ticket[0] != xenTicketVersion {
		return t, fmt.Errorf("the Xen ticket has version %d, not %d (install the same xensock release on both)", ticket[0], xenTicketVersion)
	}
	n, err := binary.Decode(ticket, binary.LittleEndian, &t.xenTicketHead)
	if err != nil || len(ticket)-n != pages*binary.Size(xen.Ref(0)) || t.Slot >= xenSlots {
		return t, fmt.Errorf("these %d bytes are no Xen ticket for %d pages", len(ticket), pages)
	}
	t.refs = make([]xen.Ref, pages)
	_, err = binary.Decode(ticket[n:], binary.LittleEndian, t.refs)
	return t, err
}
