package alloc

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
	"github.com/xensock/xensock/internal/sys/memmap"
)

// Marks are the drain marks in a region's header, as read at some moment.
type Marks []layout.DrainMark

func readMarks(words []atomic.Uint64) (all Marks) {
	for i := range layout.MaxMarks {
		if m := layout.DrainMark(words[layout.MarksAt+i].Load()); m != 0 {
			all = append(all, m)
		}
	}
	return all
}

// Drain reports whether any of the marks applies to a guest. vm is zero if unknown.
func (marks Marks) Drain(boot layout.BootKey, vm [16]byte) bool {
	return slices.ContainsFunc(marks, func(m layout.DrainMark) bool {
		return m == layout.BootMark(boot) || m == layout.UUIDMark(vm) || (m.ByUUID() && vm == [16]byte{})
	})
}

func (h *Header) Marks() Marks { return readMarks(h.Words) }

// CheckDrain returns an error that wraps shm.ErrDrained if k's guest is drained.
func (t *Tables) CheckDrain(k *Kernel) error { return t.checkMarks(k, t.Marks()) }

// HeadSize is the length of a region's header and its table of guests, which together say
// whether a guest is drained.
const HeadSize = int(layout.ProcessesAt) * layout.WordSize

// CheckDrainInHead is CheckDrain for a copy of the first HeadSize bytes of m, and does not touch
// m itself. It also returns the region's ID.
func CheckDrainInHead(m Memory, head []byte, k *Kernel) (id [16]byte, err error) {
	h := &Header{Memory: m, Words: memmap.Words(head)}
	t := &Tables{Header: h, Guests: GuestTable{h}}
	return h.readID(), t.CheckDrain(k)
}

func (t *Tables) checkMarks(k *Kernel, marks Marks) error {
	if len(marks) == 0 || !marks.Drain(k.Key(), t.Guests.uuidOf(k)) {
		return nil
	}
	return fmt.Errorf("%w, as for a migration, and does without region %s (xsctl resume ends that)", shm.ErrDrained, t.Path())
}

// Drain marks the guest with the given UUID, or k's own if that is zero.
func (t *Tables) Drain(k *Kernel, vm [16]byte) error {
	mark := layout.UUIDMark(vm)
	if vm == [16]byte{} {
		mark = layout.BootMark(k.Key())
	}
	if slices.Contains(t.Marks(), mark) {
		return nil
	}
	for i := range layout.MaxMarks {
		if swap(t, layout.MarksAt+i, 0, mark) {
			return nil
		}
	}
	return fmt.Errorf("region %s already has %d drained guests, which is the most (end a drain with xsctl resume)", t.Path(), layout.MaxMarks)
}

// Resume undoes Drain, whether the guest was marked by its boot or by its UUID.
func (t *Tables) Resume(k *Kernel, vm [16]byte) error {
	if vm == [16]byte{} {
		t.unmark(k.Key(), t.Guests.uuidOf(k))
		return nil
	}
	t.unmark(0, vm)
	guests, _, err := t.Guests.List()
	for _, s := range guests {
		if t.Guests.UUID(s) == vm {
			t.unmark(s.Word.Key(), vm)
		}
	}
	return err
}

// unmark removes every copy, as two callers of Drain can each make one.
func (h *Header) unmark(boot layout.BootKey, vm [16]byte) {
	own := Marks{layout.BootMark(boot), layout.UUIDMark(vm)}
	for at := layout.MarksAt; at < layout.MarksAt+layout.MaxMarks; at++ {
		if m := layout.DrainMark(h.load(at)); slices.Contains(own, m) {
			swap(h, at, m, 0)
		}
	}
}
