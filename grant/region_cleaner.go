package grant

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// A cleaner clears pages that no living process holds. Only a page's holder may write
// to it: anyone else could be paused, and wake up when the page is in use again. So a
// cleaner has a process slot of its own, and owns each page while it clears it. To all
// others, of any release, it is an ordinary process, and is swept like one if it dies.
type cleaner struct {
	tables  *tables
	home    guestSlot
	self    processSlot
	holding pageWord // the word of the page that it is clearing
	buf     [PageSize]byte
}

var errNoSlot = errors.New("every slot for a guest or for a process is taken")

// withCleaner gives do a cleaner, whose slots it frees afterwards. The error wraps
// errNoSlot if there were none to take.
//
// The process slot may be that of a dead process, so do must call sweepPage for
// every page that is held.
func (t *tables) withCleaner(g *guest, do func(*cleaner) error) error {
	guests, _, err := t.guests()
	if err != nil {
		return err
	}
	key := g.key()
	for _, home := range guests {
		if home.word.key() == key && home.word.state() == slotLive {
			return t.runCleaner(g, home, do)
		}
	}
	home, err := t.beginVisit(g)
	if err != nil {
		return err
	}
	err = t.runCleaner(g, home, do)
	return errors.Join(err, t.endVisit(home))
}

func (t *tables) runCleaner(g *guest, home guestSlot, do func(*cleaner) error) error {
	v := g.view(t.regionFile)
	self, _, err := t.takeProcessSlot(slotFree, home, v)
	if self.id == 0 && err == nil {
		// A table that is full of the dead must not prevent the sweep that empties it.
		self, _, err = t.takeProcessSlot(slotDead, home, v)
	}
	if err != nil {
		return err
	}
	if self.id == 0 {
		return t.noSlot()
	}
	// With a new generation, no ticket or page name fits a page that the cleaner has.
	generation := uint32(t.toWrite(generationAt).Add(1))
	holding := pageWord(generation)<<32 | pageMapped | pageWord(self.id)<<owner
	err = do(&cleaner{tables: t, home: home, self: self, holding: holding})
	if err == nil {
		t.setState(self, slotFree)
	} else if t.checkHeader() == nil {
		t.setState(self, slotDead) // it may still hold pages
	}
	_, unlockErr := t.lock(self.id, unix.F_UNLCK)
	return errors.Join(err, unlockErr)
}

func (t *tables) noSlot() error {
	return fmt.Errorf("cannot clear pages of region %s: %w (end some processes, or free the slots of dead guests with xsctl region reclaim)", t.path, errNoSlot)
}

// clean takes a page, clears it and frees it. It reports false, and leaves the page
// alone, if its word is no longer w.
func (c *cleaner) clean(page int, w pageWord) (taken bool, err error) {
	t := c.tables
	if err := t.checkSeat(c.home, c.self); err != nil {
		return false, err
	}
	if !swap(t.regionFile, t.pageAt(page), w, c.holding) {
		return false, nil
	}
	dirty, err := t.hasData(page, &c.buf)
	if err != nil {
		return true, err
	}
	_, err = t.drop(page, c.holding.generation(), owner, c.self.id, dirty)
	t.outdate(page, 1)
	return true, err
}
