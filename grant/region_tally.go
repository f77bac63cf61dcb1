package grant

// Tallies spare Offer and Space a walk over the whole page table. They are only
// a cache: whoever changes pages marks their blocks afterwards, and the next to
// ask counts again. For a process that dies in between, the sweep does it.

func (t *tables) outdate(first, pages int) {
	if pages == 0 {
		return
	}
	for block := first / blockPages; block <= (first+pages-1)/blockPages; block++ {
		// A swap fails either because of another mark, which does as well as
		// ours, or because a count was stored, which happens once per mark.
		for range 2 {
			if w := tallyWord(t.load(tallyAt(block))); swap(t.regionFile, tallyAt(block), w, w.outdated()) {
				break
			}
		}
	}
}

func (t *tables) usedIn(block int) (int, error) {
	first := block * blockPages
	pages := min(blockPages, t.pages-first)
	tally := tallyWord(t.load(tallyAt(block)))
	if tally.used() > pages {
		return 0, t.damaged("the tally of block %d reads %#x", block, tally)
	}
	if tally&tallyStale == 0 {
		return tally.used(), nil
	}
	used := 0
	for i := range pages {
		if w, err := t.page(first + i); err != nil {
			return 0, err
		} else if !w.free() {
			used++
		}
	}
	// This fails if the block was marked again while we counted.
	swap(t.regionFile, tallyAt(block), tally, tally.counted(used))
	return used, nil
}

func (t *tables) freeBytes() (int64, error) {
	free := t.pages
	for block := range t.blocks() {
		used, err := t.usedIn(block)
		if err != nil {
			return 0, err
		}
		free -= used
	}
	return int64(free) * PageSize, nil
}
