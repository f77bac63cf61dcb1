package alloc

import (
	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// A ProcessSlot is a slot and its word, as read at some moment. Its life:
//
//	free ── Attach ──▶ live ── Detach ──▶ free
//	                    └── markDead ──▶ dead ── sweep ──▶ free
//
// When no slot is free, a cleaner takes a dead one straight back to live.
//
// A process holds a write lock on its slot's first byte from before the slot is
// live until after it is free, and its kernel drops the lock when it dies.
type ProcessSlot struct {
	ID   layout.ProcessID
	Word layout.ProcessWord
}

// A ProcessTable gives each process that has the region open a slot.
type ProcessTable struct{ h *Header }

func (t ProcessTable) lock(id layout.ProcessID, kind int16) (bool, error) {
	return t.h.Lock(layout.ProcessLock(id), kind)
}

func (t ProcessTable) lockScope(k *Kernel) layout.LockScope {
	return layout.ScopeOf(k.Boot, t.h.Inode())
}

func (t ProcessTable) Slot(id layout.ProcessID) ProcessSlot {
	return ProcessSlot{id, layout.ProcessWord(t.h.load(layout.ProcessAt(id)))}
}

func (t ProcessTable) setState(p ProcessSlot, s layout.SlotState) bool {
	return swap(t.h, layout.ProcessAt(p.ID), p.Word, p.Word.With(s))
}

// List returns the slots that are in use.
func (t ProcessTable) List() ([]ProcessSlot, error) {
	var used []ProcessSlot
	for id := layout.ProcessID(1); id <= layout.MaxProcesses; id++ {
		p := t.Slot(id)
		if !p.Word.Valid() {
			return nil, t.h.damaged("the slot of process %d reads %#x", id, p.Word)
		}
		if p.Word.State() != layout.SlotFree {
			used = append(used, p)
		}
	}
	return used, nil
}

func (t ProcessTable) join(guest GuestSlot, k *Kernel) (ProcessSlot, error) {
	p, lockedOut, err := t.take(layout.SlotFree, guest, k)
	switch {
	case p.ID != 0 || err != nil:
		return p, err
	case lockedOut > layout.MaxProcesses/2:
		return ProcessSlot{}, shm.Explain(unix.EAGAIN, "region %s is locked by another program (lslocks shows which)", t.h.Path())
	}
	return ProcessSlot{}, shm.Explain(shm.ErrNoSpace, "region %s already has %d processes, which is the most (end some, or free those of dead guests with xsctl region reclaim)", t.h.Path(), layout.MaxProcesses)
}

// take locks the first slot that is in the given state, and sets it live.
// The slot's ID is zero if there was none. lockedOut counts those that others have locked.
func (t ProcessTable) take(from layout.SlotState, guest GuestSlot, k *Kernel) (taken ProcessSlot, lockedOut int, err error) {
	for id := layout.ProcessID(1); id <= layout.MaxProcesses; id++ {
		p := t.Slot(id)
		if p.Word.State() != from {
			continue
		}
		locked, err := t.lock(id, unix.F_WRLCK)
		if err != nil {
			return ProcessSlot{}, lockedOut, err
		} else if !locked {
			lockedOut++
			continue
		}
		word := p.Word.TakenBy(guest.Domain, guest.Word, t.lockScope(k))
		if swap(t.h, layout.ProcessAt(id), p.Word, word) {
			return ProcessSlot{id, word}, lockedOut, nil
		}
		if _, err := t.lock(id, unix.F_UNLCK); err != nil {
			return ProcessSlot{}, lockedOut, err
		}
	}
	return ProcessSlot{}, lockedOut, nil
}

// isGone reports whether a holder, just read from a page's word, is no more. If its
// slot is not live after that read, whoever wrote the word is gone, however often the
// slot has changed hands since the sweep began.
func (t ProcessTable) isGone(holder layout.ProcessID) bool {
	return holder != 0 && t.Slot(holder).Word.State() != layout.SlotLive
}

func (t ProcessTable) markDeadIfUnlocked(p ProcessSlot) error {
	// Holding the lock keeps a new process out of the slot meanwhile. It is a
	// read lock, so that one sweeper does not take another for the process.
	locked, err := t.lock(p.ID, unix.F_RDLCK)
	if !locked {
		return err
	}
	t.setState(p, layout.SlotDead)
	_, err = t.lock(p.ID, unix.F_UNLCK)
	return err
}
