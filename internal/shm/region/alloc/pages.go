package alloc

import (
	"errors"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// A PageTable has a word for each page, which names its owner and its reader. Each page
// is claimed, joined and released by a compare-and-swap of its own, so a process that
// dies half-way merely holds fewer pages, and a sweep needs to know nothing of extents.
type PageTable struct{ h *Header }

// Unchecked returns a page's word, whether or not it is valid.
func (t PageTable) Unchecked(page int) layout.PageWord {
	return layout.PageWord(t.h.load(t.h.PageAt(page)))
}

// Word returns a page's word, or an error if it is not valid.
func (t PageTable) Word(page int) (layout.PageWord, error) {
	w := t.Unchecked(page)
	if !w.Valid() {
		return 0, t.h.damaged("the entry of page %d reads %#x", page, w)
	}
	return w, nil
}

// claim takes the lowest run of n free pages, which leaves long runs for large
// offers and most of a sparse file untouched. It reports false if there is none.
func (t PageTable) claim(n int, self layout.ProcessID) (layout.Extent, bool, error) {
	// A rival that loses gives back pages that we have passed, so look again.
	for range 8 {
		contended := false
		for from := 0; ; from++ {
			first, found, err := t.findFree(from, n)
			if err != nil {
				return layout.Extent{}, false, err
			}
			if !found {
				break
			}
			e := layout.Extent{First: first, Pages: n, Generation: t.newGeneration()}
			won, err := t.take(e, self)
			if won || err != nil {
				return e, won, err
			}
			from = first
			contended = true
		}
		if !contended {
			break
		}
	}
	return layout.Extent{}, false, nil
}

func (t PageTable) newGeneration() uint32 { return uint32(t.h.Increment(layout.GenerationAt)) }

func (t PageTable) findFree(first, n int) (int, bool, error) {
search:
	for first+n <= t.h.Pages {
		block := first / layout.BlockPages
		if used, err := t.usedIn(block); err != nil {
			return 0, false, err
		} else if used == layout.BlockPages {
			first = (block + 1) * layout.BlockPages
			continue
		}
		// From the far end, one page in use rules out every start before it.
		for page := first + n - 1; page >= first; page-- {
			if w, err := t.Word(page); err != nil {
				return 0, false, err
			} else if !w.Free() {
				first = page + 1
				continue search
			}
		}
		return first, true, nil
	}
	return 0, false, nil
}

// take claims all of e's pages or none. Everybody goes upwards, so of two that
// overlap, one wins.
func (t PageTable) take(e layout.Extent, self layout.ProcessID) (bool, error) {
	for i := range e.Pages {
		at := t.h.PageAt(e.First + i)
		w := layout.PageWord(t.h.load(at))
		if !w.Free() || !swap(t.h, at, w, e.Offered(i, self)) {
			e.Pages = i
			return false, t.Undo(e, layout.Owner, self)
		}
	}
	t.outdate(e.First, e.Pages)
	return true, nil
}

// Join makes self the reader of all of e's pages or of none.
func (t PageTable) Join(e layout.Extent, self layout.ProcessID) error {
	head, err := t.Word(e.First)
	if err != nil {
		return err
	}
	tail, err := t.Word(e.First + e.Pages - 1)
	if err != nil {
		return err
	}
	// Checking the end first keeps a wrong size from using the ticket up.
	by := head.Holder(layout.Owner)
	if by == 0 || tail != e.Offered(e.Pages-1, by) {
		return shm.ErrStale
	}
	for i := range e.Pages {
		w := e.Offered(i, by)
		if !swap(t.h, t.h.PageAt(e.First+i), w, w|layout.PageMapped|layout.PageWord(self)<<layout.Reader) {
			e.Pages = i
			_, err := t.dropAll(e, layout.Reader, self, true)
			return errors.Join(shm.ErrStale, err)
		}
	}
	return nil
}

// Undo undoes a claim or a join whose pages were never used. It does not touch
// them, since they may have no memory behind them.
func (t PageTable) Undo(e layout.Extent, r layout.Role, self layout.ProcessID) error {
	_, err := t.dropAll(e, r, self, false)
	return err
}

// dropAll removes self from e's pages, and reports whether it still had all of them. With
// clearing, it clears each page of which self is the last holder, before that page is free.
func (t PageTable) dropAll(e layout.Extent, r layout.Role, self layout.ProcessID, clearing bool) (whole bool, failure error) {
	whole = true
	for i := range e.Pages {
		held, err := t.drop(e.First+i, e.Generation, r, self, clearing)
		if err != nil {
			failure = err
		}
		whole = whole && held
	}
	t.outdate(e.First, e.Pages)
	return whole, failure
}

// maxSwaps bounds the tries to change one page's word. Its other holder comes once
// and goes once, so few can fail.
const maxSwaps = 64

// drop removes self from a page, and reports whether it was there. Going by the
// generation, it cannot touch a page that has been given to another.
func (t PageTable) drop(page int, generation uint32, r layout.Role, self layout.ProcessID, clearing bool) (bool, error) {
	for range maxSwaps {
		w, err := t.Word(page)
		if err != nil || w.Generation() != generation || w.Holder(r) != self {
			return false, err
		}
		// After a migration, the same word may name another region's process and generation.
		if t.h.Replaced() {
			return false, t.h.CheckHeader()
		}
		if clearing && w.Without(r).Free() {
			if w&layout.PageMapped == 0 {
				// Use the ticket up first, so that nobody maps a page that is being cleared.
				swap(t.h, t.h.PageAt(page), w, w|layout.PageMapped)
				continue
			}
			// The swap that frees the page orders these zeros before the next owner's writes.
			t.h.ClearPage(t.h.OffsetOf(page))
		}
		if swap(t.h, t.h.PageAt(page), w, w.Without(r)) {
			return true, nil
		}
	}
	return false, t.unsettled(page)
}

func (t PageTable) unsettled(page int) error {
	return t.h.damaged("the entry of page %d never stops changing", page)
}

// Tallies spare Offer and Space a walk over the whole page table. They are only
// a cache: whoever changes pages marks their blocks afterwards, and the next to
// ask counts again. For a process that dies in between, the sweep does it.

func (t PageTable) outdate(first, pages int) {
	if pages == 0 {
		return
	}
	for block := first / layout.BlockPages; block <= (first+pages-1)/layout.BlockPages; block++ {
		// A swap fails either because of another mark, which does as well as
		// ours, or because a count was stored, which happens once per mark.
		for range 2 {
			w := layout.TallyWord(t.h.load(layout.TallyAt(block)))
			if swap(t.h, layout.TallyAt(block), w, w.Outdated()) {
				break
			}
		}
	}
}

func (t PageTable) usedIn(block int) (int, error) {
	first := block * layout.BlockPages
	pages := min(layout.BlockPages, t.h.Pages-first)
	tally := layout.TallyWord(t.h.load(layout.TallyAt(block)))
	if tally.Used() > pages {
		return 0, t.h.damaged("the tally of block %d reads %#x", block, tally)
	}
	if tally&layout.TallyStale == 0 {
		return tally.Used(), nil
	}
	used := 0
	for i := range pages {
		if w, err := t.Word(first + i); err != nil {
			return 0, err
		} else if !w.Free() {
			used++
		}
	}
	// This fails if the block was marked again while we counted.
	swap(t.h, layout.TallyAt(block), tally, tally.Counted(used))
	return used, nil
}

func (t PageTable) FreeBytes() (int64, error) {
	free := t.h.Pages
	for block := range t.h.Blocks() {
		used, err := t.usedIn(block)
		if err != nil {
			return 0, err
		}
		free -= used
	}
	return int64(free) * shm.PageSize, nil
}
