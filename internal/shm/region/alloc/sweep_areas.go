package alloc

import (
	"errors"
	"slices"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// A keptRun is pages in a row that have one generation and one keeper. It is a whole area, unless
// that is being opened or freed.
type keptRun struct {
	layout.Extent
	keeper layout.ProcessID
}

// keptRuns lists all pages that name a keeper.
func (t *Tables) keptRuns() (runs []keptRun, err error) {
	for page := 0; page < t.Pages; {
		used, err := t.PageTable.usedIn(page / layout.BlockPages)
		if err != nil {
			return nil, err
		}
		end := min((page/layout.BlockPages+1)*layout.BlockPages, t.Pages)
		for used > 0 && page < end {
			run := t.runFrom(page)
			if run.Pages > 0 {
				runs = append(runs, run)
			}
			page += max(run.Pages, 1)
		}
		page = max(page, end)
	}
	return runs, nil
}

// runFrom returns a run of no pages unless a keeper has the page.
func (t *Tables) runFrom(page int) keptRun {
	w := t.PageTable.Unchecked(page)
	run := keptRun{layout.Extent{First: page, Generation: w.Generation()}, w.Holder(layout.Reader)}
	if run.keeper == 0 || !t.IsKeeper(run.keeper) {
		return run
	}
	for page+run.Pages < t.Pages && t.isKept(page+run.Pages, run.Generation, run.keeper) {
		run.Pages++
	}
	return run
}

// AreaBytes returns the size of all areas, with their lists of holders.
func (t *Tables) AreaBytes() (size int64, err error) {
	if len(t.listKeepers()) == 0 {
		return 0, nil
	}
	runs, err := t.keptRuns()
	for _, run := range runs {
		size += int64(run.Pages) * shm.PageSize
	}
	return size, err
}

// sweepAreas frees the areas that no living process holds, and the keepers that are left idle. It
// looks whether or not anyone has just died, since a release without areas may have swept the dead.
func (t *Tables) sweepAreas(k *Kernel) error {
	keepers := t.listKeepers()
	if len(keepers) == 0 {
		return nil
	}
	// This comes before the walk, which might miss the new pages of a client that still lives.
	idle := slices.DeleteFunc(keepers, func(p ProcessSlot) bool { return t.Processes.lives(p.Word.Client()) })
	runs, err := t.keptRuns()
	if err != nil {
		return err
	}
	var abandoned []keptRun
	for _, run := range runs {
		if t.isRunAbandoned(run) {
			abandoned = append(abandoned, run)
		} else {
			idle = slices.DeleteFunc(idle, func(p ProcessSlot) bool { return p.ID == run.keeper })
		}
	}
	if len(abandoned) > 0 {
		err = t.withCleaner(k, func(c *cleaner) error { return c.freeRuns(abandoned) })
	}
	if errors.Is(err, errNoSlot) {
		return nil // The areas stay until a later sweep finds a slot.
	} else if err != nil {
		return err
	}
	for _, p := range idle {
		t.Processes.setState(p, layout.SlotFree)
	}
	return nil
}

func (t *Tables) isRunAbandoned(run keptRun) bool {
	// The walk may have passed the area's first pages before the keeper had them.
	area := run.Extent
	for t.PageTable.Unchecked(area.First)&layout.PageFirst == 0 {
		if area.First == 0 || !t.isKept(area.First-1, run.Generation, run.keeper) {
			return true
		}
		area.First--
	}
	abandoned, err := t.isAbandoned(area, run.keeper)
	// Where the list was overwritten, any process may be a holder.
	return abandoned || (err != nil && !t.hasProcesses())
}

// hasProcesses reports whether any process has the region open.
func (t *Tables) hasProcesses() bool {
	for id := layout.ProcessID(1); id <= layout.MaxProcesses; id++ {
		if !t.Processes.isGone(id) && !t.IsKeeper(id) {
			return true
		}
	}
	return false
}

func (c *cleaner) freeRuns(runs []keptRun) error {
	// The cleaner's slot may be that of a dead process, whose pages then bear its name.
	if err := c.sweepPages(); err != nil {
		return err
	}
	for _, run := range runs {
		if err := c.Check(); err != nil {
			return err
		}
		if err := c.freeKept(run.Extent, run.keeper); err != nil {
			return err
		}
	}
	return nil
}
