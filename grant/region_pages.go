package grant

import "errors"

// An extent is a run of pages that one claim took. Each page is claimed, joined
// and released by a compare-and-swap of its own, so a process that dies half-way
// merely holds fewer pages, and a sweep needs to know nothing of extents.
type extent struct {
	first, pages int
	generation   uint32
}

// offered returns the word of e's i'th page between claim and join.
func (e extent) offered(i int, by processID) pageWord {
	w := pageWord(e.generation)<<32 | pageWord(by)<<owner
	if i == 0 {
		w |= pageFirst
	}
	if i == e.pages-1 {
		w |= pageLast
	}
	return w
}

func (t *tables) page(page int) (pageWord, error) {
	w := pageWord(t.load(t.pageAt(page)))
	if !w.valid() {
		return 0, t.damaged("the entry of page %d reads %#x", page, w)
	}
	return w, nil
}

// claim takes the lowest run of n free pages, which leaves long runs for large
// offers and most of a sparse file untouched. It reports false if there is none.
func (t *tables) claim(n int, self processID) (extent, bool, error) {
	// A rival that loses gives back pages that we have passed, so look again.
	for range 8 {
		contended := false
		for from := 0; ; from++ {
			first, found, err := t.findFree(from, n)
			if err != nil {
				return extent{}, false, err
			}
			if !found {
				break
			}
			e := extent{first, n, uint32(t.toWrite(generationAt).Add(1))}
			if won, err := t.take(e, self); won || err != nil {
				return e, won, err
			}
			from, contended = first, true
		}
		if !contended {
			break
		}
	}
	return extent{}, false, nil
}

func (t *tables) findFree(first, n int) (int, bool, error) {
search:
	for first+n <= t.pages {
		block := first / blockPages
		if used, err := t.usedIn(block); err != nil {
			return 0, false, err
		} else if used == blockPages {
			first = (block + 1) * blockPages
			continue
		}
		// From the far end, one page in use rules out every start before it.
		for page := first + n - 1; page >= first; page-- {
			if w, err := t.page(page); err != nil {
				return 0, false, err
			} else if !w.free() {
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
func (t *tables) take(e extent, self processID) (bool, error) {
	for i := range e.pages {
		at := t.pageAt(e.first + i)
		if w := pageWord(t.load(at)); !w.free() || !swap(t.regionFile, at, w, e.offered(i, self)) {
			return false, t.giveBack(extent{e.first, i, e.generation}, owner, self)
		}
	}
	t.outdate(e.first, e.pages)
	return true, nil
}

// join makes self the reader of all of e's pages or of none.
func (t *tables) join(e extent, self processID) error {
	head, err := t.page(e.first)
	if err != nil {
		return err
	}
	tail, err := t.page(e.first + e.pages - 1)
	if err != nil {
		return err
	}
	// Checking the end first keeps a wrong size from using the ticket up.
	by := head.holder(owner)
	if by == 0 || tail != e.offered(e.pages-1, by) {
		return errStale
	}
	for i := range e.pages {
		w := e.offered(i, by)
		if !swap(t.regionFile, t.pageAt(e.first+i), w, w|pageMapped|pageWord(self)<<reader) {
			_, err := t.release(extent{e.first, i, e.generation}, reader, self)
			return errors.Join(errStale, err)
		}
	}
	return nil
}

// release gives up self's hold on e, and reports whether it still had all of it.
// It clears each page of which self is the last holder, before that page is free.
func (t *tables) release(e extent, r role, self processID) (whole bool, err error) {
	return t.dropAll(e, r, self, true)
}

// giveBack undoes a claim or a join whose pages were never used. It does not touch
// them, since they may have no memory behind them.
func (t *tables) giveBack(e extent, r role, self processID) error {
	_, err := t.dropAll(e, r, self, false)
	return err
}

func (t *tables) dropAll(e extent, r role, self processID, clearing bool) (whole bool, failure error) {
	whole = true
	for i := range e.pages {
		held, err := t.drop(e.first+i, e.generation, r, self, clearing)
		if err != nil {
			failure = err
		}
		whole = whole && held
	}
	t.outdate(e.first, e.pages)
	return whole, failure
}

// maxSwaps bounds the tries to change one page's word. Its other holder comes once
// and goes once, so few can fail.
const maxSwaps = 64

// drop removes self from a page, and reports whether it was there. Going by the
// generation, it cannot touch a page that has been given to another.
func (t *tables) drop(page int, generation uint32, r role, self processID, clearing bool) (bool, error) {
	for range maxSwaps {
		w, err := t.page(page)
		if err != nil || w.generation() != generation || w.holder(r) != self {
			return false, err
		}
		if clearing && w.without(r).free() {
			if w&pageMapped == 0 {
				// Use the ticket up first, so that nobody maps a page that is being cleared.
				swap(t.regionFile, t.pageAt(page), w, w|pageMapped)
				continue
			}
			t.clearPage(page)
		}
		if swap(t.regionFile, t.pageAt(page), w, w.without(r)) {
			return true, nil
		}
	}
	return false, t.unsettled(page)
}

func (t *tables) unsettled(page int) error {
	return t.damaged("the entry of page %d never stops changing", page)
}
