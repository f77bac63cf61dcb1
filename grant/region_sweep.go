package grant

import "golang.org/x/sys/unix"

// sweep frees what dead processes held, as far as g can prove them dead. Any
// number of sweeps can run at once, and each finishes what another left undone.
// The caller's own slot is self, or zero if it has none.
//
// The page table is read only if somebody has died, or if thorough is set.
func (t *tables) sweep(g *guest, self processID, thorough bool) error {
	dead, err := t.condemn(g, self)
	if err != nil || len(dead) == 0 && !thorough {
		return err
	}
	for page := range t.pages {
		if pageWord(t.load(t.pageAt(page))).free() {
			continue
		}
		for _, r := range [...]role{owner, reader} {
			// The holder's slot is read after the page's word. If it is not live
			// then, whoever wrote that word is gone, however often the slot has
			// changed hands since the sweep began.
			if _, err := t.drop(page, r, func(w pageWord) bool { return t.process(w.holder(r)).word.state() != slotLive }); err != nil {
				return err
			}
		}
	}
	// The dead may have changed any block without saying so.
	t.outdate(0, t.pages)
	for _, p := range dead {
		t.setState(p, slotFree)
	}
	return nil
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
