package grant

import "golang.org/x/sys/unix"

// A processSlot is a slot and its word, as read at some moment. Its life:
//
//	free ── joinProcess ──▶ live ── Close, with no pages left ──▶ free
//	                         └── condemn ──▶ dead ── sweep ──▶ free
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
	lockedOut := 0
	for id := processID(1); id <= maxProcesses; id++ {
		p := t.process(id)
		if p.word.state() != slotFree {
			continue
		}
		if ok, err := t.lock(id, unix.F_WRLCK); err != nil {
			return processSlot{}, err
		} else if !ok {
			lockedOut++
			continue
		}
		word := p.word.takenBy(home.domain, home.word, v)
		if swap(t.regionFile, processAt(id), p.word, word) {
			return processSlot{id, word}, nil
		}
		if _, err := t.lock(id, unix.F_UNLCK); err != nil {
			return processSlot{}, err
		}
	}
	if lockedOut > maxProcesses/2 {
		return processSlot{}, explain(unix.EAGAIN, "region %s is locked by another program (lslocks shows which)", t.path)
	}
	return processSlot{}, explain(ErrNoSpace, "region %s already has %d processes, which is the most (end some, or free those of dead guests with xsctl region reclaim)", t.path, maxProcesses)
}
