package grant

import (
	"errors"

	"golang.org/x/sys/unix"
)

// sweep clears and frees what dead processes held, as far as g can prove them
// dead. Any number of sweeps can run at once, each through a file descriptor of its
// own, and each finishes what another left undone. The caller's own slot is self,
// or zero if it has none.
//
// The page table is read only if somebody has died, or if thorough is set.
func (t *tables) sweep(g *guest, self processID, thorough bool) error {
	if err := t.vacateDeadVisitors(g); err != nil {
		return err
	}
	dead, err := t.condemn(g, self)
	if err != nil || len(dead) == 0 && !thorough {
		return err
	}
	if len(dead) > 0 || t.hasOrphans() {
		err := t.withCleaner(g, (*cleaner).sweepPages)
		if errors.Is(err, errNoSlot) {
			return nil // the dead keep their pages until a later sweep finds a slot
		} else if err != nil {
			return err
		}
	}
	// The dead may have changed any block without saying so.
	t.outdate(0, t.pages)
	for _, p := range dead {
		t.setState(p, slotFree)
	}
	return nil
}

// isGone reports whether a holder, just read from a page's word, is no more. If its
// slot is not live after that read, whoever wrote the word is gone, however often the
// slot has changed hands since the sweep began.
func (t *tables) isGone(holder processID) bool {
	return holder != 0 && t.process(holder).word.state() != slotLive
}

// hasOrphans reports whether any page has a holder that is gone.
func (t *tables) hasOrphans() bool {
	for page := range t.pages {
		w := pageWord(t.load(t.pageAt(page)))
		if t.isGone(w.holder(owner)) || t.isGone(w.holder(reader)) {
			return true
		}
	}
	return false
}

func (c *cleaner) sweepPages() error {
	for page := range c.tables.pages {
		if err := c.sweepPage(page); err != nil {
			return err
		}
	}
	return nil
}

// sweepPage removes the holders that are gone. A page with a living holder stays
// as it is, for that holder to read, and later to clear.
func (c *cleaner) sweepPage(page int) error {
	t := c.tables
	for range maxSwaps {
		w, err := t.page(page)
		if err != nil {
			return err
		}
		rest := w
		for _, r := range [...]role{owner, reader} {
			// The cleaner holds no page now, so one in its name is an earlier tenant's.
			if w.holder(r) == c.self.id || t.isGone(w.holder(r)) {
				rest = rest.without(r)
			}
		}
		switch {
		case rest == w:
			return nil
		case rest.free():
			if taken, err := c.clean(page, w); taken || err != nil {
				return err
			}
		case swap(t.regionFile, t.pageAt(page), w, rest):
			return nil
		}
	}
	return t.unsettled(page)
}

// condemn marks processes as dead, and returns all that bear the mark.
func (t *tables) condemn(g *guest, self processID) ([]processSlot, error) {
	all, err := t.processes()
	if err != nil {
		return nil, err
	}
	key, ourView := g.key(), g.view(t.regionFile)
	previousBoot := make(map[guestSlot]bool)
	var dead []processSlot
	for _, p := range all {
		home := t.guest(p.word.domain())
		if _, known := previousBoot[home]; !known {
			previousBoot[home] = t.isPreviousBoot(home, g)
		}
		switch {
		case p.word.state() == slotDead:
		case home.word.state() == slotInvalid:
			return nil, t.damaged("the slot of domain %d reads %#x", home.domain, home.word)
		case !p.word.belongsTo(home.word), previousBoot[home]:
			t.setState(p, slotDead)
		case home.word.key() == key && p.word.view() == ourView && p.id != self:
			if err := t.condemnIfUnlocked(p); err != nil {
				return nil, err
			}
		}
		if now := t.process(p.id); now.word.state() == slotDead {
			dead = append(dead, now)
		}
	}
	return dead, nil
}

func (t *tables) condemnIfUnlocked(p processSlot) error {
	// Holding the lock keeps a new process out of the slot meanwhile. It is a
	// read lock, so that one sweeper does not take another for the process.
	if ok, err := t.lock(p.id, unix.F_RDLCK); !ok {
		return err
	}
	t.setState(p, slotDead)
	_, err := t.lock(p.id, unix.F_UNLCK)
	return err
}
