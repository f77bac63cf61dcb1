package grant

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// DrainRegion asks the guest with the given UUID, or the caller's own if that is
// zero, to stop using the region at path. From then on [OpenRegion] and
// [Standing] give [ErrDrained] there. [InspectRegion] shows when all its
// processes have let go.
//
// A guest in which no process of the region could read the UUID cannot tell who
// is meant, and obeys the drain of any UUID. Up to 64 guests can be drained at once.
func DrainRegion(path string, vm [16]byte) error {
	return withTables(path, func(g *guest, t *tables) error {
		if vm == [16]byte{} {
			return t.mark(bootMark(g.key()))
		}
		return t.mark(uuidMark(vm))
	})
}

// ResumeRegion undoes [DrainRegion], whether the guest was drained from within or
// by its UUID. It is no error if it was not.
func ResumeRegion(path string, vm [16]byte) error {
	return withTables(path, func(g *guest, t *tables) error {
		if vm == [16]byte{} {
			t.unmark(g.key(), t.uuidOf(g))
			return nil
		}
		t.unmark(0, vm)
		guests, _, err := t.guests()
		for _, s := range guests {
			if t.uuidIn(s) == vm {
				t.unmark(s.word.key(), vm)
			}
		}
		return err
	})
}

// withTables formats a blank region, since a mark must be there for its first user.
func withTables(path string, do func(*guest, *tables) error) error {
	g, err := thisGuest()
	if err != nil {
		return err
	}
	f, _, err := g.findRegion(path, true)
	if err != nil {
		return err
	}
	return errors.Join(f.guard(func() error {
		t, err := f.format()
		if err != nil {
			return err
		}
		return do(g, t)
	}), f.close())
}

func (f *regionFile) marks() (all []drainMark) {
	for at := marksAt; at < marksAt+maxMarks; at++ {
		if m := drainMark(f.load(at)); m != 0 {
			all = append(all, m)
		}
	}
	return all
}

func (t *tables) mark(m drainMark) error {
	if slices.Contains(t.marks(), m) {
		return nil
	}
	for at := marksAt; at < marksAt+maxMarks; at++ {
		if swap(t.regionFile, at, 0, m) {
			return nil
		}
	}
	return fmt.Errorf("region %s already has %d drained guests, which is the most (end a drain with xsctl resume)", t.path, maxMarks)
}

// unmark removes every copy, as two callers of mark can each make one.
func (t *tables) unmark(boot bootKey, vm [16]byte) {
	own := []drainMark{bootMark(boot), uuidMark(vm)}
	for at := marksAt; at < marksAt+maxMarks; at++ {
		if m := drainMark(t.load(at)); slices.Contains(own, m) {
			swap(t.regionFile, at, m, 0)
		}
	}
}

// drains reports whether any of the marks applies to a guest. vm is zero if unknown.
func drains(marks []drainMark, boot bootKey, vm [16]byte) bool {
	return slices.ContainsFunc(marks, func(m drainMark) bool {
		return m == bootMark(boot) || m == uuidMark(vm) || m.byUUID() && vm == [16]byte{}
	})
}

func (t *tables) uuidIn(s guestSlot) (vm [16]byte) {
	if label, ok := t.readLabel(s, uuidLabel); ok {
		vm = [16]byte(label)
	}
	return vm
}

// uuidOf also knows what a more privileged process of the guest has written down.
func (t *tables) uuidOf(g *guest) [16]byte {
	if g.uuid != [16]byte{} {
		return g.uuid
	}
	guests, _, _ := t.guests() // damage leaves it unknown
	for _, s := range guests {
		if s.word.key() == g.key() && s.word.state() == slotLive {
			return t.uuidIn(s)
		}
	}
	return [16]byte{}
}

func (t *tables) checkMarks(g *guest, marks []drainMark) error {
	if len(marks) == 0 || !drains(marks, g.key(), t.uuidOf(g)) {
		return nil
	}
	return fmt.Errorf("%w, as for a migration, and does without region %s (xsctl resume ends that)", ErrDrained, t.path)
}

func (r *region) standing() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil
	}
	t := r.tables
	var verdict error
	err := t.guard(func() error {
		switch magic := t.load(magicAt); {
		case magic == 0, magic == math.MaxUint64, magic == magicWord && t.readID() != t.id:
			return t.checkHeader()
		case t.checkHeader() != nil:
			// A scribble stops new offers, but is no sign that the rings have moved.
		case r.checkSeat() != nil:
			verdict = explain(ErrLost, "%v", r.checkSeat())
		default:
			verdict = t.checkMarks(r.guest, t.marks())
		}
		return nil
	})
	if err != nil {
		verdict = fmt.Errorf("%w: region %s was removed, replaced or cut short while in use (move a guest with xsctl migrate, or run xsctl drain first)", ErrLost, t.path)
	}
	if errors.Is(verdict, ErrLost) && r.broken == nil {
		r.broken = errors.Join(ErrDamaged, verdict)
	}
	return verdict
}
