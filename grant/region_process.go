package grant

import "golang.org/x/sys/unix"

// A processSlot is a slot and its word, as read at some moment. Its life:
//
//	free ── joinProcess ──▶ live ── Close, with no pages left ──▶ free
//	                         └── condemn ──▶ dead ── sweep ──▶ free
//
// When no slot is free, a cleaner takes a dead one straight back to live.
//
// A process holds a write lock on its slot's first byte from before the slot is
// live until after it is free, and its kernel drops the lock when it dies.
type processSlot struct {
	id   processID
	word processWord
}

func (t *tables) process(id processID) processSlot {
	return processSlot{id, processWord(t.load(processAt(id)))}
}

func (t *tables) setState(p processSlot, s slotState) bool {
	return swap(t.regionFile, processAt(p.id), p.word, p.word.with(s))
}

// processes returns the slots that are in use.
func (t *tables) processes() ([]processSlot, error) {
	var used []processSlot
	for id := processID(1); id <= maxProcesses; id++ {
		p := t.process(id)
		if !p.word.valid() {
			return nil, t.damaged("the slot of process %d reads %#x", id, p.word)
		}
		if p.word.state() != slotFree {
			used = append(used, p)
		}
	}
	return used, nil
}

func (t *tables) joinProcess(home guestSlot, v view) (processSlot, error) {
	p, lockedOut, err := t.takeProcessSlot(slotFree, home, v)
	switch {
	case p.id != 0 || err != nil:
		return p, err
	case lockedOut > maxProcesses/2:
		return processSlot{}, explain(unix.EAGAIN, "region %s is locked by another program (lslocks shows which)", t.path)
	}
	return processSlot{}, explain(ErrNoSpace, "region %s already has %d processes, which is the most (end some, or free those of dead guests with xsctl region reclaim)", t.path, maxProcesses)
}

// takeProcessSlot locks the first slot that is in the given state, and sets it live.
// The slot's ID is zero if there was none. lockedOut counts those that others have locked.
func (t *tables) takeProcessSlot(from slotState, home guestSlot, v view) (taken processSlot, lockedOut int, err error) {
	for id := processID(1); id <= maxProcesses; id++ {
		p := t.process(id)
		if p.word.state() != from {
			continue
		}
		if ok, err := t.lock(id, unix.F_WRLCK); err != nil {
			return processSlot{}, lockedOut, err
		} else if !ok {
			lockedOut++
			continue
		}
		word := p.word.takenBy(home.domain, home.word, v)
		if swap(t.regionFile, processAt(id), p.word, word) {
			return processSlot{id, word}, lockedOut, nil
		}
		if _, err := t.lock(id, unix.F_UNLCK); err != nil {
			return processSlot{}, lockedOut, err
		}
	}
	return processSlot{}, lockedOut, nil
}

// checkSeat returns an error unless the region is the same, and both slots are still the caller's.
func (t *tables) checkSeat(home guestSlot, self processSlot) error {
	if err := t.checkHeader(); err != nil {
		return err
	}
	if t.guest(home.domain) != home || t.process(self.id) != self {
		return explain(ErrDamaged, "region %s: domain %d was taken for dead and lost its pages (restart this program; reclaim only dead guests, and give each guest its own UUID)", t.path, home.domain)
	}
	return nil
}
