package alloc

import (
	"fmt"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// A keeper is the process slot that the pages of one client's areas name as their reader. No
// sweep takes it for dead, whichever process or guest has died. Only its client adds pages to it,
// so it can be freed once the client has gone and no page names it.

// keepersKernel gives the keepers' guest its labels.
var keepersKernel = Kernel{Boot: layout.KeepersID, UUID: layout.KeepersID, Name: layout.KeepersName}

// IsKeepers reports whether the slot is the keepers' guest, and not a real one.
func (s GuestSlot) IsKeepers() bool {
	return s.Word.State() == layout.SlotLive && s.Word.Key() == layout.KeepersKey
}

// findKeepers returns the slot of the keepers' guest, whose domain is zero if there is none.
func (t GuestTable) findKeepers() GuestSlot {
	for d := shm.DomainID(layout.MaxGuests); d >= 1; d-- {
		s := t.Slot(d)
		if s.IsKeepers() {
			return s
		}
	}
	return GuestSlot{}
}

// joinKeepers is findKeepers, but takes a slot if need be. It takes the highest, so that no guest
// gets another domain ID because of it. It does no harm if a race leaves two such slots.
func (t GuestTable) joinKeepers() (GuestSlot, error) {
	found := t.findKeepers()
	for d := shm.DomainID(layout.MaxGuests); d >= 1 && found.Domain == 0; d-- {
		w := t.Slot(d).Word
		if w.State() == layout.SlotFree {
			swap(t.h, layout.GuestAt(d), w, w.TakenBy(layout.KeepersKey).With(layout.SlotLive))
			found = t.findKeepers()
		}
	}
	if found.Domain == 0 {
		return found, t.full()
	}
	t.writeLabels(found, &keepersKernel)
	return found, nil
}

func (p ProcessSlot) name() layout.ProcessName { return layout.NameOf(p.ID, p.Word) }

// lives reports whether a process still has its slot.
func (t ProcessTable) lives(n layout.ProcessName) bool {
	p := t.Slot(n.ID())
	return p.ID != 0 && p.Word.State() == layout.SlotLive && p.name() == n
}

// IsKeeper reports whether a process slot is a keeper's now.
func (t *Tables) IsKeeper(id layout.ProcessID) bool {
	w := t.Processes.Slot(id).Word
	guest := t.Guests.Slot(w.Domain())
	return id != 0 && w.State() == layout.SlotLive && guest.IsKeepers() && w.BelongsTo(guest.Word)
}

// listKeepers is cheap in a region that has never had an area.
func (t *Tables) listKeepers() (keepers []ProcessSlot) {
	if t.Guests.findKeepers().Domain == 0 {
		return nil
	}
	for id := layout.ProcessID(1); id <= layout.MaxProcesses; id++ {
		p := t.Processes.Slot(id)
		if p.Word.State() == layout.SlotLive && t.IsKeeper(id) && t.Processes.Slot(id) == p {
			keepers = append(keepers, p)
		}
	}
	return keepers
}

// takeKeeper gives the client a keeper, unless it has one. A keeper needs no lock on its slot.
func (c *Client) takeKeeper() error {
	if c.hasKeeper() {
		return nil
	}
	guest, err := c.Guests.joinKeepers()
	if err != nil {
		return err
	}
	for id := layout.ProcessID(layout.MaxProcesses); id >= 1; id-- {
		free := c.Processes.Slot(id).Word
		taken := free.TakenBy(guest.Domain, guest.Word, 0).WithClient(c.Process.name())
		if free.State() == layout.SlotFree && swap(c.Memory, layout.ProcessAt(id), free, taken) {
			c.keeper = ProcessSlot{id, taken}
			return nil
		}
	}
	return fmt.Errorf("%w: an area needs one of the %d process slots of region %s, and all are taken (end some processes, or free those of dead guests with xsctl region reclaim)",
		shm.ErrNoSpace, layout.MaxProcesses, c.Path())
}

func (c *Client) hasKeeper() bool {
	return c.IsKeeper(c.keeper.ID) && c.Processes.Slot(c.keeper.ID) == c.keeper
}

// dismissKeeper says that the client will offer no more areas, so that its own last sweep can free the keeper.
func (c *Client) dismissKeeper() {
	if c.hasKeeper() {
		swap(c.Memory, layout.ProcessAt(c.keeper.ID), c.keeper.Word, c.keeper.Word.WithClient(0))
	}
}
