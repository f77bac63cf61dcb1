package alloc

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// SweepAll is a sweep by a caller that is no client. It reads the page table even if
// nobody has died since the last sweep.
func (t *Tables) SweepAll(k *Kernel) error { return t.sweep(k, 0, true) }

// sweep clears and frees what dead processes held, as far as k can prove them
// dead. Any number of sweeps can run at once, each through a file descriptor of its
// own, and each finishes what another left undone. The caller's own slot is self,
// or zero if it has none.
func (t *Tables) sweep(k *Kernel, self layout.ProcessID, thorough bool) error {
	if err := t.sweepProcesses(k, self, thorough); err != nil {
		return err
	}
	return t.sweepAreas(k)
}

// sweepProcesses takes the dead out of the page table. It reads that table only if somebody
// has died, or if thorough is set.
func (t *Tables) sweepProcesses(k *Kernel, self layout.ProcessID, thorough bool) error {
	if err := t.Guests.freeDeadTemporaries(k); err != nil {
		return err
	}
	dead, err := t.markDead(k, self)
	if err != nil || (len(dead) == 0 && !thorough) {
		return err
	}
	if len(dead) > 0 || t.hasOrphans() {
		err := t.withCleaner(k, (*cleaner).sweepPages)
		if errors.Is(err, errNoSlot) {
			return nil // The dead keep their pages until a later sweep finds a slot.
		} else if err != nil {
			return err
		}
	}
	// The dead may have changed any block without saying so.
	t.PageTable.outdate(0, t.Pages)
	for _, p := range dead {
		t.Processes.setState(p, layout.SlotFree)
	}
	return nil
}

// hasOrphans reports whether any page has a holder that is gone.
func (t *Tables) hasOrphans() bool {
	for page := range t.Pages {
		w := t.PageTable.Unchecked(page)
		if t.Processes.isGone(w.Holder(layout.Owner)) || t.Processes.isGone(w.Holder(layout.Reader)) {
			return true
		}
	}
	return false
}

// markDead marks the processes that k can prove dead, and returns all that bear the mark.
func (t *Tables) markDead(k *Kernel, self layout.ProcessID) ([]ProcessSlot, error) {
	all, err := t.Processes.List()
	if err != nil {
		return nil, err
	}
	key, scope := k.Key(), t.Processes.lockScope(k)
	previousBoot := make(map[GuestSlot]bool)
	var dead []ProcessSlot
	for _, p := range all {
		guest := t.Guests.Slot(p.Word.Domain())
		if _, known := previousBoot[guest]; !known {
			previousBoot[guest] = t.Guests.isPreviousBoot(guest, k)
		}
		switch {
		case p.Word.State() == layout.SlotDead:
		case guest.Word.State() == layout.SlotInvalid:
			return nil, t.damaged("the slot of domain %d reads %#x", guest.Domain, guest.Word)
		case !p.Word.BelongsTo(guest.Word), previousBoot[guest]:
			t.Processes.setState(p, layout.SlotDead)
		case guest.Word.Key() == key && p.Word.LockScope() == scope && p.ID != self:
			if err := t.Processes.markDeadIfUnlocked(p); err != nil {
				return nil, err
			}
		}
		if now := t.Processes.Slot(p.ID); now.Word.State() == layout.SlotDead {
			dead = append(dead, now)
		}
	}
	return dead, nil
}

// Reclaim frees the slot and the pages of a guest that the caller knows to be dead, and
// returns the bytes that became free.
func (t *Tables) Reclaim(k *Kernel, dead GuestSlot) (int64, error) {
	switch dead.Word.Key() {
	case k.Key():
		return 0, fmt.Errorf("domain %d of region %s is alive: it is this machine (end the processes that use the region, and their pages come back)", dead.Domain, t.Path())
	case t.Guests.temporaryKey(k):
		return 0, fmt.Errorf("domain %d of region %s is a program on this machine that is clearing pages (it gives the ID back by itself)", dead.Domain, t.Path())
	}
	before, err := t.PageTable.FreeBytes()
	if err != nil {
		return 0, err
	}
	vm := t.Guests.UUID(dead)
	if !t.Guests.Vacate(dead) {
		return 0, fmt.Errorf("domain %d of region %s has just changed hands, and was left alone (look again with xsctl region status)", dead.Domain, t.Path())
	}
	t.unmark(dead.Word.Key(), vm)
	if err := t.SweepAll(k); err != nil {
		return 0, err
	}
	after, err := t.PageTable.FreeBytes()
	return max(after-before, 0), err
}

// Scrub clears the free pages that hold data, and returns their size.
func (t *Tables) Scrub(k *Kernel) (cleared int64, err error) {
	if err := t.CheckDrain(k); err != nil {
		return 0, err
	}
	if err := t.SweepAll(k); err != nil {
		return 0, err
	}
	err = t.withCleaner(k, func(c *cleaner) error {
		for page := range t.Pages {
			// A drain that begins meanwhile must not have to wait for the end.
			if page%layout.BlockPages == 0 {
				if err := t.CheckDrain(k); err != nil {
					return err
				}
			}
			scrubbed, err := c.scrubPage(page)
			if err != nil {
				return err
			}
			if scrubbed {
				cleared += shm.PageSize
			}
		}
		return nil
	})
	return cleared, err
}

// A cleaner clears pages that no living process holds. Only a page's holder may write
// to it: anyone else could be paused, and wake up when the page is in use again. So a
// cleaner has a process slot of its own, and owns each page while it clears it. To all
// others, of any release, it is an ordinary process, and is swept like one if it dies.
type cleaner struct {
	Client
	holding layout.PageWord // the word of the page that it is clearing
	buf     [shm.PageSize]byte
}

var errNoSlot = errors.New("every slot for a guest or for a process is taken")

func (h *Header) noSlot() error {
	return fmt.Errorf("cannot clear pages of region %s: %w (end some processes, or free the slots of dead guests with xsctl region reclaim)", h.Path(), errNoSlot)
}

// withCleaner gives do a cleaner, whose slots it frees afterwards. The error wraps
// errNoSlot if there were none to take.
//
// The process slot may be that of a dead process, so do must call sweepPage for
// every page that is held.
func (t *Tables) withCleaner(k *Kernel, do func(*cleaner) error) error {
	guest, err := t.Guests.find(k)
	if err != nil {
		return err
	} else if guest.Domain != 0 {
		return t.runCleaner(k, guest, do)
	}
	guest, err = t.Guests.takeTemporary(k)
	if err != nil {
		return err
	}
	err = t.runCleaner(k, guest, do)
	return errors.Join(err, t.Guests.freeTemporary(guest))
}

func (t *Tables) runCleaner(k *Kernel, guest GuestSlot, do func(*cleaner) error) error {
	self, _, err := t.Processes.take(layout.SlotFree, guest, k)
	if self.ID == 0 && err == nil {
		// A table that is full of the dead must not prevent the sweep that empties it.
		self, _, err = t.Processes.take(layout.SlotDead, guest, k)
	}
	if err != nil {
		return err
	} else if self.ID == 0 {
		return t.noSlot()
	}
	// With a new generation, no ticket or page name fits a page that the cleaner has.
	generation := t.PageTable.newGeneration()
	holding := layout.PageWord(generation)<<32 | layout.PageMapped | layout.PageWord(self.ID)<<layout.Owner
	err = do(&cleaner{Client: Client{Tables: t, Kernel: k, Guest: guest, Process: self}, holding: holding})
	if err == nil {
		t.Processes.setState(self, layout.SlotFree)
	} else if t.CheckHeader() == nil {
		t.Processes.setState(self, layout.SlotDead) // It may still hold pages.
	}
	_, unlockErr := t.Processes.lock(self.ID, unix.F_UNLCK)
	return errors.Join(err, unlockErr)
}

func (c *cleaner) sweepPages() error {
	for page := range c.Pages {
		if err := c.sweepPage(page); err != nil {
			return err
		}
	}
	return nil
}

// sweepPage removes the holders that are gone. A page with a living holder stays
// as it is, for that holder to read, and later to clear.
func (c *cleaner) sweepPage(page int) error {
	for range maxSwaps {
		w, err := c.PageTable.Word(page)
		if err != nil {
			return err
		}
		rest := w
		for _, role := range [...]layout.Role{layout.Owner, layout.Reader} {
			// The cleaner holds no page now, so one in its name is from the slot's previous process.
			if w.Holder(role) == c.Process.ID || c.Processes.isGone(w.Holder(role)) {
				rest = rest.Without(role)
			}
		}
		if rest == w {
			return nil
		}
		var done bool
		if rest.Free() {
			done, err = c.clean(page, w)
		} else {
			done = swap(c.Memory, c.PageAt(page), w, rest)
		}
		if done || err != nil {
			return err
		}
	}
	return c.PageTable.unsettled(page)
}

// scrubPage reports whether the page was free and held data. One that somebody claims
// meanwhile is cleared by that claim.
func (c *cleaner) scrubPage(page int) (bool, error) {
	w, err := c.PageTable.Word(page)
	if err != nil {
		return false, err
	}
	if !w.Free() {
		return false, c.sweepPage(page)
	}
	if dirty, err := c.HasData(c.OffsetOf(page), c.buf[:]); !dirty {
		return false, err
	}
	return c.clean(page, w)
}

// clean takes a page, clears it and frees it. It reports false, and leaves the page
// alone, if its word is no longer w.
func (c *cleaner) clean(page int, w layout.PageWord) (taken bool, err error) {
	if err := c.Check(); err != nil {
		return false, err
	}
	if !swap(c.Memory, c.PageAt(page), w, c.holding) {
		return false, nil
	}
	dirty, err := c.HasData(c.OffsetOf(page), c.buf[:])
	if err != nil {
		return true, err
	}
	_, err = c.PageTable.drop(page, c.holding.Generation(), layout.Owner, c.Process.ID, dirty)
	c.PageTable.outdate(page, 1)
	return true, err
}
