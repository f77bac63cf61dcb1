package alloc

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// A Kernel is what a process knows of the kernel that it runs on, be it a VM's or the
// host's. Its slot is found by its boot ID, since only root can read its UUID.
type Kernel struct {
	Boot [16]byte
	UUID [16]byte // zero if unknown
	Name string
}

func (k *Kernel) Key() layout.BootKey { return layout.KeyOf(k.Boot[:]) }

// A GuestTable gives each kernel that uses the region a slot, whose number is its domain ID.
type GuestTable struct{ h *Header }

// A GuestSlot is a slot and its word, as read at some moment.
type GuestSlot struct {
	Domain shm.DomainID
	Word   layout.GuestWord
}

func (t GuestTable) Slot(d shm.DomainID) GuestSlot {
	return GuestSlot{d, layout.GuestWord(t.h.load(layout.GuestAt(d)))}
}

// List returns the slots that are in use, and the first that is not, whose
// domain is zero if there is none.
func (t GuestTable) List() (used []GuestSlot, free GuestSlot, err error) {
	for d := shm.DomainID(1); d <= layout.MaxGuests; d++ {
		s := t.Slot(d)
		switch {
		case s.Word.State() == layout.SlotInvalid:
			return nil, free, t.h.damaged("the slot of domain %d reads %#x", d, s.Word)
		case s.Word.State() != layout.SlotFree:
			used = append(used, s)
		case free.Domain == 0:
			free = s
		}
	}
	return used, free, nil
}

// Vacate frees a guest's slot, which makes its processes dead to any sweep.
func (t GuestTable) Vacate(s GuestSlot) bool {
	return swap(t.h, layout.GuestAt(s.Domain), s.Word, s.Word.With(layout.SlotFree))
}

func (t GuestTable) isPreviousBoot(s GuestSlot, k *Kernel) bool {
	if k.UUID == [16]byte{} || s.Word.State() != layout.SlotLive {
		return false
	}
	return t.UUID(s) == k.UUID && s.Word.Key() != k.Key()
}

// Join returns k's slot, which it takes first if need be.
//
// Two processes of one guest can pick different slots, if only one knows the
// UUID or a slot falls free between them. So a slot is first marked as joining,
// and goes live only after a later look at the table has shown no rival. Of two
// rivals, the one that was marked last is sure to see the other.
func (t GuestTable) Join(k *Kernel) (GuestSlot, error) {
	key := k.Key()
	var candidate GuestSlot // was joining before the latest look began
	// Each repeat means that somebody else got a step further.
	for range 16 * layout.MaxGuests {
		used, pick, err := t.List()
		if err != nil {
			return GuestSlot{}, err
		}
		var live GuestSlot
		var joining, previous []GuestSlot
		for _, s := range used {
			switch {
			case t.isPreviousBoot(s, k):
				previous = append(previous, s)
			case s.Word.Key() != key:
			case s.Word.State() == layout.SlotLive:
				live = s
			default:
				joining = append(joining, s)
			}
		}
		switch {
		case live.Domain != 0:
			t.writeLabels(live, k)
			for _, s := range append(joining, previous...) {
				t.Vacate(s)
			}
			return live, nil
		case len(joining) > 1:
			t.Vacate(joining[len(joining)-1])
		case len(joining) == 1 && joining[0] == candidate:
			swap(t.h, layout.GuestAt(candidate.Domain), candidate.Word, candidate.Word.With(layout.SlotLive))
		case len(joining) == 1:
			candidate = joining[0]
		case len(previous) == 0 && pick.Domain == 0:
			return GuestSlot{}, t.full()
		default:
			if len(previous) > 0 {
				pick = previous[0]
			}
			swap(t.h, layout.GuestAt(pick.Domain), pick.Word, pick.Word.TakenBy(key))
		}
	}
	return GuestSlot{}, t.h.damaged("its table of guests never stops changing")
}

func (t GuestTable) full() error {
	return shm.Explain(shm.ErrNoSpace, "region %s already has %d guests, which is the most (free the slots of dead ones with xsctl region reclaim)", t.h.Path(), layout.MaxGuests)
}

// writeLabels adds the labels that a slot still lacks.
func (t GuestTable) writeLabels(s GuestSlot, k *Kernel) {
	if k.UUID != [16]byte{} {
		t.writeLabel(s, layout.UUIDLabel, k.UUID[:])
	}
	t.writeLabel(s, layout.BootLabel, k.Boot[:])
	t.writeLabel(s, layout.NameLabel, []byte(k.Name))
}

// Label returns a label's value, and whether the slot has that label.
func (t GuestTable) Label(s GuestSlot, l layout.Label) ([]byte, bool) {
	at := layout.GuestAt(s.Domain) + l.Offset
	var value []byte
	for i := range l.Words {
		value = binary.LittleEndian.AppendUint64(value, t.h.load(at+i))
	}
	return value, t.h.load(at+l.Words) == layout.LabelChecksum(s.Word, value)
}

func (t GuestTable) writeLabel(s GuestSlot, l layout.Label, text []byte) {
	if _, ok := t.Label(s, l); ok {
		return
	}
	at := layout.GuestAt(s.Domain) + l.Offset
	value := make([]byte, l.Words*layout.WordSize)
	copy(value, text)
	for i := range l.Words {
		t.h.Store(at+i, binary.LittleEndian.Uint64(value[i*layout.WordSize:]))
	}
	t.h.Store(at+l.Words, layout.LabelChecksum(s.Word, value))
}

// UUID returns the UUID in a slot, or zero.
func (t GuestTable) UUID(s GuestSlot) (vm [16]byte) {
	if value, ok := t.Label(s, layout.UUIDLabel); ok {
		vm = [16]byte(value)
	}
	return vm
}

// uuidOf also knows what a more privileged process of the guest has written down.
func (t GuestTable) uuidOf(k *Kernel) [16]byte {
	if k.UUID != [16]byte{} {
		return k.UUID
	}
	s, _ := t.find(k) // Damage leaves it unknown.
	if s.Domain == 0 {
		return [16]byte{}
	}
	return t.UUID(s)
}

// find returns k's live slot, whose domain is zero if there is none.
func (t GuestTable) find(k *Kernel) (GuestSlot, error) {
	used, _, err := t.List()
	key := k.Key()
	for _, s := range used {
		if s.Word.Key() == key && s.Word.State() == layout.SlotLive {
			return s, nil
		}
	}
	return GuestSlot{}, err
}

// A process slot needs a guest's. A cleaner whose kernel has none, as is usual on the
// host, takes a temporary one, and frees it when it is done. It takes the highest, so
// that no guest gets another domain ID because of it.
//
// It does not use its kernel's boot key, or the kernel's other processes would join
// the slot that it is about to free. It holds a lock on the slot's first byte, by
// which sweeps in the same lock scope tell whether it lives.

func (t GuestTable) temporaryKey(k *Kernel) layout.BootKey {
	inode := t.h.Inode()
	return layout.KeyOf(k.Boot[:], inode[:])
}

func (t GuestTable) takeTemporary(k *Kernel) (GuestSlot, error) {
	for d := shm.DomainID(layout.MaxGuests); d >= 1; d-- {
		s := t.Slot(d)
		if s.Word.State() != layout.SlotFree {
			continue
		}
		locked, err := t.h.Lock(layout.GuestLock(d), unix.F_WRLCK)
		if err != nil {
			return GuestSlot{}, err
		} else if !locked {
			continue
		}
		slot := GuestSlot{d, s.Word.TakenBy(t.temporaryKey(k)).With(layout.SlotLive)}
		if swap(t.h, layout.GuestAt(d), s.Word, slot.Word) {
			// It gives no UUID, or its kernel would take it for an earlier boot.
			t.writeLabel(slot, layout.NameLabel, []byte(k.Name))
			return slot, nil
		}
		if _, err := t.h.Lock(layout.GuestLock(d), unix.F_UNLCK); err != nil {
			return GuestSlot{}, err
		}
	}
	return GuestSlot{}, t.h.noSlot()
}

func (t GuestTable) freeTemporary(slot GuestSlot) error {
	t.Vacate(slot)
	_, err := t.h.Lock(layout.GuestLock(slot.Domain), unix.F_UNLCK)
	return err
}

// freeDeadTemporaries frees the slots of cleaners that were killed, if they were in k's lock scope.
func (t GuestTable) freeDeadTemporaries(k *Kernel) error {
	key := t.temporaryKey(k)
	for d := shm.DomainID(1); d <= layout.MaxGuests; d++ {
		s := t.Slot(d)
		if s.Word.State() != layout.SlotLive || s.Word.Key() != key {
			continue
		}
		// It is a read lock, so that one sweeper does not take another for the cleaner.
		unlocked, err := t.h.Lock(layout.GuestLock(d), unix.F_RDLCK)
		if unlocked {
			err = t.freeTemporary(s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
