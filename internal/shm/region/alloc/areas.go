package alloc

import (
	"errors"
	"fmt"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// An area's life is told by the word of its first page, which is the list of holders:
//
//	offered ── OpenArea ──▶ open ── the owner leaves, or is swept ──▶ closed ── no holder lives ──▶ freed
//	(owner)           (owner, keeper)                                (keeper)
//
// A holder enters the list, and then checks that the area is open. Whoever frees an area sees it
// closed, and then reads the list. So one of the two sees the other, and an area that was found
// closed and without holders stays so. Any number of processes may then free its pages together.

// A Hold is one client's share in an area.
type Hold struct {
	// Extent starts with the list of holders, and the area's data follows.
	layout.Extent
	keeper layout.ProcessID
	entry  int // in the list, or ownerEntry
}

const ownerEntry = -1

// IsOwner reports whether the hold is that of the client which offered the area.
func (h Hold) IsOwner() bool { return h.entry == ownerEntry }

// ErrHolderList means that one area's list of holders was overwritten. The region itself is sound.
var ErrHolderList = errors.New("the list of an area's holders was overwritten")

func (h *Header) badList(area layout.Extent) error {
	return fmt.Errorf("%w, at page %d of region %s (its pages come back once no process has the region open)", ErrHolderList, area.First, h.Path())
}

func (h *Header) entryAt(area layout.Extent, entry int) layout.Index {
	return layout.Index(h.OffsetOf(area.First)/layout.WordSize) + layout.Index(entry)
}

// OpenArea turns an offer that nobody has mapped into an area. After an error it is still an offer.
// The caller keeps other calls of OpenArea and Detach out.
func (c *Client) OpenArea(e layout.Extent) (Hold, error) {
	if err := c.takeKeeper(); err != nil {
		return Hold{}, err
	}
	// Nobody reads the list before the keeper has joined its page, so these stores are no steps.
	vacant := layout.HolderCodeOf(c.ID, e).Encode(0)
	for entry := range layout.MaxHolders {
		c.Words[c.entryAt(e, entry)].Store(vacant)
	}
	return Hold{e, c.keeper.ID, ownerEntry}, c.PageTable.Join(e, c.keeper.ID)
}

// JoinArea makes the client a holder of an area that is open. The extent lies within the region.
func (c *Client) JoinArea(e layout.Extent) (Hold, error) {
	head := c.PageTable.Unchecked(e.First)
	h := Hold{Extent: e, keeper: head.Holder(layout.Reader)}
	owner := head.Holder(layout.Owner)
	wordOf := func(i int) layout.PageWord { return e.Offered(i, owner).WithReader(h.keeper) | layout.PageMapped }
	isOpen := func() bool {
		return c.PageTable.Unchecked(e.First) == wordOf(0) && c.PageTable.Unchecked(e.First+e.Pages-1) == wordOf(e.Pages-1)
	}
	if owner == 0 || !c.IsKeeper(h.keeper) || !isOpen() {
		return Hold{}, shm.ErrStale
	}
	var err error
	h.entry, err = c.enterList(e)
	stillOpen := isOpen()
	switch {
	case stillOpen:
		return h, err
	case err != nil:
		return Hold{}, shm.ErrStale
	}
	// The owner may have seen this entry, and left the pages to this client.
	if err := c.LeaveArea(h); err != nil {
		return Hold{}, err
	}
	return Hold{}, shm.ErrStale
}

// enterList puts the client in the first entry that names no living process.
func (c *Client) enterList(area layout.Extent) (int, error) {
	code := layout.HolderCodeOf(c.ID, area)
	for entry := range layout.MaxHolders {
		at := c.entryAt(area, entry)
		old := c.load(at)
		holder, valid := code.Decode(old)
		if !valid {
			return 0, c.badList(area)
		}
		if !c.Processes.lives(holder) && c.CompareAndSwap(at, old, code.Encode(c.Process.name())) {
			return entry, nil
		}
	}
	return 0, fmt.Errorf("%w: the area already has %d holders besides its owner, which is the most (run fewer ranks on one region)", shm.ErrNoSpace, layout.MaxHolders)
}

// LeaveArea gives up a hold, and clears and frees the area if that was the last.
func (c *Client) LeaveArea(h Hold) error {
	if h.IsOwner() {
		// This goes upwards, so its first step closes the area.
		if err := c.Release(h.Extent, layout.Owner); err != nil {
			return err
		}
	} else {
		if err := c.Check(); err != nil {
			return err
		}
		// If this fails, the area has been freed or its list overwritten, and what follows sees either.
		code := layout.HolderCodeOf(c.ID, h.Extent)
		c.CompareAndSwap(c.entryAt(h.Extent, h.entry), code.Encode(c.Process.name()), code.Encode(0))
	}
	abandoned, err := c.isAbandoned(h.Extent, h.keeper)
	if !abandoned {
		return err
	}
	return c.freeKept(h.Extent, h.keeper)
}

// CheckHold returns an error if the area's pages are no longer kept for their holders.
func (c *Client) CheckHold(h Hold) error {
	if c.isKept(h.First, h.Generation, h.keeper) && c.IsKeeper(h.keeper) {
		return nil
	}
	return shm.Explain(shm.ErrDamaged, "region %s: an area lost its pages while in use (restart this program; never reclaim the domain that an older xsctl lists as %q)", c.Path(), layout.KeepersName)
}

func (t *Tables) isKept(page int, generation uint32, keeper layout.ProcessID) bool {
	w := t.PageTable.Unchecked(page)
	return w.Generation() == generation && w.Holder(layout.Reader) == keeper
}

// isAbandoned reports whether an area is closed and has no living holder.
func (t *Tables) isAbandoned(area layout.Extent, keeper layout.ProcessID) (bool, error) {
	head := t.PageTable.Unchecked(area.First)
	if head.Generation() == area.Generation && head.Holder(layout.Owner) != 0 {
		return false, nil
	}
	held, err := t.hasLivingHolder(area)
	// If another has begun to free the area, what was read may be no list.
	if !t.isKept(area.First, area.Generation, keeper) {
		return true, nil
	}
	return !held && err == nil, err
}

func (t *Tables) hasLivingHolder(area layout.Extent) (bool, error) {
	code := layout.HolderCodeOf(t.ID, area)
	for entry := range layout.MaxHolders {
		holder, valid := code.Decode(t.load(t.entryAt(area, entry)))
		if !valid {
			return false, t.badList(area)
		}
		if holder != 0 && t.Processes.lives(holder) {
			return true, nil
		}
	}
	return false, nil
}

// freeKept frees the pages of an abandoned area that the keeper still has. The client takes the
// keeper's place in each, and releases it as any reader would. It goes upwards, so pages that are
// cut off from their list are known to be abandoned.
func (c *Client) freeKept(run layout.Extent, keeper layout.ProcessID) error {
	defer c.PageTable.outdate(run.First, run.Pages)
	for page := run.First; page < run.First+run.Pages; page++ {
		taken, err := c.PageTable.takeFromKeeper(page, run.Generation, keeper, c.Process.ID)
		if taken {
			_, err = c.PageTable.drop(page, run.Generation, layout.Reader, c.Process.ID, true)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// takeFromKeeper makes self a page's reader, and reports false if the keeper no longer is.
func (t PageTable) takeFromKeeper(page int, generation uint32, keeper, self layout.ProcessID) (bool, error) {
	for range maxSwaps {
		w, err := t.Word(page)
		if err != nil || w.Generation() != generation || w.Holder(layout.Reader) != keeper {
			return false, err
		}
		if t.h.Replaced() {
			return false, t.h.CheckHeader()
		}
		if swap(t.h, t.h.PageAt(page), w, w.WithReader(self)) {
			return true, nil
		}
	}
	return false, t.unsettled(page)
}
