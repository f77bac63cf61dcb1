package grant

import "golang.org/x/sys/unix"

// A process slot needs a guest's. A cleaner whose kernel has none, as is usual on the
// host, takes one as a visitor, and frees it when it is done. It takes the highest, so
// that no guest gets another domain ID because of it.
//
// A visitor does not use its kernel's boot key, or the kernel's other processes would
// join the slot that it is about to free. It holds a lock on the slot's first byte, by
// which sweeps with the same view tell whether it lives.

func (g *guest) visitorKey(f *regionFile) bootKey {
	return keyOf(g.boot[:], f.inode[:])
}

func (t *tables) beginVisit(g *guest) (guestSlot, error) {
	for d := DomainID(maxGuests); d >= 1; d-- {
		s := t.guest(d)
		if s.word.state() != slotFree {
			continue
		}
		if ok, err := t.lockByte(visitorLock(d), unix.F_WRLCK); err != nil {
			return guestSlot{}, err
		} else if !ok {
			continue
		}
		visitor := guestSlot{d, s.word.takenBy(g.visitorKey(t.regionFile)).with(slotLive)}
		if swap(t.regionFile, guestAt(d), s.word, visitor.word) {
			// It gives no UUID, or its kernel would take it for an earlier boot.
			t.writeLabel(visitor, nameLabel, []byte(g.name))
			return visitor, nil
		}
		if _, err := t.lockByte(visitorLock(d), unix.F_UNLCK); err != nil {
			return guestSlot{}, err
		}
	}
	return guestSlot{}, t.noSlot()
}

func (t *tables) endVisit(visitor guestSlot) error {
	t.vacate(visitor)
	_, err := t.lockByte(visitorLock(visitor.domain), unix.F_UNLCK)
	return err
}

// vacateDeadVisitors frees the slots of those that were killed, if they had g's view.
func (t *tables) vacateDeadVisitors(g *guest) error {
	key := g.visitorKey(t.regionFile)
	for d := DomainID(1); d <= maxGuests; d++ {
		s := t.guest(d)
		if s.word.state() != slotLive || s.word.key() != key {
			continue
		}
		// It is a read lock, so that one sweeper does not take another for the visitor.
		unlocked, err := t.lockByte(visitorLock(d), unix.F_RDLCK)
		if unlocked {
			err = t.endVisit(s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
