package mailbox

import (
	"bytes"

	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/ringbuf"
)

// A Slot is a sender's place in another process's mailbox. It is not safe for concurrent use.
type Slot struct {
	pages
	index  int
	length int
}

// Claim takes a slot in the mailbox at an address, and starts to look at the one that hint
// chooses. It returns nil if the mailbox is in another region, gone, full, or of an unknown version.
func (b *Box) Claim(address []byte, hint uint32) *Slot {
	if len(address) < ticketAt || address[0] != version || !bytes.Equal(address[regionAt:ticketAt], b.Address[regionAt:ticketAt]) {
		return nil
	}
	slots := min(int(address[1]), MaxSlots)
	area, err := b.region.HoldArea(address[ticketAt:], sizeOf(slots))
	if err != nil {
		return nil
	}
	p := newPages(area, slots)
	// In a copy of the region, the same ticket may name other pages.
	isOwners := bytes.HasPrefix(area.Bytes(), address[proofAt:regionAt])
	for i := 0; isOwners && i < slots; i++ {
		index := (int(hint) + i) % slots
		won := p.state(index).CompareAndSwap(0, claimed)
		if won {
			return &Slot{pages: p, index: index}
		}
	}
	p.Close()
	return nil
}

// Post appends one letter, which is head followed by body. It reports false if there is no room,
// or if the slot is not Intact. The owner then never sees the letter.
func (s *Slot) Post(tag ringbuf.Tag, head, body []byte) bool {
	size := len(head) + len(body)
	length := s.length + frame.HeaderSize + size
	if length > SlotSize {
		return false
	}
	letters := frame.AppendHeader(s.letters(s.index)[:s.length], frame.Data, tag, 0, size)
	copy(letters[len(letters):length], head)
	copy(letters[len(letters)+len(head):length], body)
	// Either this swap comes before the owner's seal, and the owner collects the letter, or it fails.
	posted := s.state(s.index).CompareAndSwap(claimed|uint64(s.length), claimed|uint64(length))
	if posted {
		s.length = length
		s.doorbell().Store(1)
	}
	return posted
}

// Intact reports whether the slot is neither sealed nor overwritten.
func (s *Slot) Intact() bool { return s.state(s.index).Load() == claimed|uint64(s.length) }

// Beat sets the pulse that the owner watches.
func (s *Slot) Beat(value uint64) { s.senderPulse(s.index).set(value) }

// OwnerPulse returns the pulse of the mailbox's owner.
func (s *Slot) OwnerPulse() *Pulse { return s.ownerPulse() }
