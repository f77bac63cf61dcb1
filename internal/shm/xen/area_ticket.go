package xen

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"

	"github.com/xensock/xensock/internal/shm"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
)

const areaTicketVersion = 1

// An areaTicket travels in little-endian order. It is listed in an index, as an offer's ticket is.
type areaTicket struct {
	Version       uint8
	Nonce         [16]byte // makes the stamp differ when all the numbers are reused
	Owner, Reader sysxen.Domain
	Index         sysxen.Ref
	Slot          uint16
	List          sysxen.Ref // the first page of the list of refs
	Pages         uint32
}

// issue fills in the version and the nonce, and returns the ticket's bytes.
func (t areaTicket) issue() shm.Ticket {
	t.Version = areaTicketVersion
	rand.Read(t.Nonce[:])
	ticket, _ := binary.Append(nil, binary.LittleEndian, t) // It fails only for types of no fixed size.
	return ticket
}

func parseAreaTicket(ticket shm.Ticket, pages int) (t areaTicket, err error) {
	if len(ticket) > 0 && ticket[0] != areaTicketVersion {
		return t, fmt.Errorf("the Xen ticket for an area has version %d, not %d (install the same xensock release on both)", ticket[0], areaTicketVersion)
	}
	n, err := binary.Decode(ticket, binary.LittleEndian, &t)
	if err != nil || n != len(ticket) || int(t.Pages) != pages || pages > maxGrants || t.Slot >= indexSlots || t.Owner > sysxen.MaxDomain {
		return t, fmt.Errorf("these %d bytes are no Xen ticket for an area of %d pages", len(ticket), pages)
	}
	return t, nil
}

// A list of refs is a chain of read-only pages. Each has the ref of the next page, and then up to
// refsPerPage refs of the list.
const (
	refSize     = 4
	refsPerPage = shm.PageSize/refSize - 1
)

func refListPages(refs int) int { return (refs + refsPerPage - 1) / refsPerPage }

func writeRefList(list *sysxen.Grant, refs []sysxen.Ref) {
	for page, next := range list.Refs[1:] {
		binary.LittleEndian.PutUint32(list.Mem[page*shm.PageSize:], uint32(next))
	}
	for i, ref := range refs {
		at := i/refsPerPage*shm.PageSize + (1+i%refsPerPage)*refSize
		binary.LittleEndian.PutUint32(list.Mem[at:], uint32(ref))
	}
}

// readRefList has the hypervisor copy the list, which is never mapped.
func readRefList(mapper *sysxen.Mapper, owner sysxen.Domain, next sysxen.Ref, count int) (refs []sysxen.Ref, err error) {
	page := make([]byte, shm.PageSize)
	for len(refs) < count {
		if err := mapper.Read(owner, next, 0, page); err != nil {
			return nil, fmt.Errorf("cannot read the list of an area's pages in domain %d: %w", owner, err)
		}
		next = sysxen.Ref(binary.LittleEndian.Uint32(page))
		for at := refSize; at < len(page) && len(refs) < count; at += refSize {
			refs = append(refs, sysxen.Ref(binary.LittleEndian.Uint32(page[at:])))
		}
	}
	return refs, nil
}
