package grant

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
)

// RegionStatus describes a region. While the region is in use, its figures come
// from slightly different moments.
type RegionStatus struct {
	Path      string
	Formatted bool     // false until a blank region is first used
	ID        [16]byte // the Scope of those who use it
	Device    Device   // that it was made for
	Size      int64    // in bytes, as it was created: with the allocator's tables
	Space     Space
	Memory    Memory        // as the caller has mapped it
	Guests    []GuestStatus // by domain ID
	// Processes have the region open and are not known to be dead.
	Processes []ProcessStatus
	// Drained is about the caller's own guest, which need not be among Guests.
	Drained bool

	marks []drainMark
}

// Drains reports whether [DrainRegion] is in force for a UUID, even if that guest
// has never used the region.
func (s RegionStatus) Drains(vm [16]byte) bool { return slices.Contains(s.marks, uuidMark(vm)) }

// ProcessStatus describes one user of a region.
type ProcessStatus struct {
	Slot   int // tells it from the others
	Domain DomainID
	Held   int64 // bytes that it has offered or mapped
	// Card is what it says of itself and its links, for xsctl, or nil.
	Card []byte
}

// GuestStatus describes one kernel that has used a region.
type GuestStatus struct {
	Domain    DomainID
	Name      string   // its host name, as the guest wrote it: not fit to print unquoted
	UUID      [16]byte // zero if unknown
	BootID    [16]byte // zero if unknown
	Self      bool     // it is the caller's own kernel
	Processes int      // that have the region open and are not known to be dead
	Held      int64    // bytes that it has offered or mapped
	Drained   bool     // see DrainRegion

	word guestWord
}

// InspectRegion describes the region at path, which is as for [OpenRegion]. If
// it may write, it first clears and frees the pages of processes that this kernel
// can prove dead. It keeps no slot, and leaves a blank region blank.
func InspectRegion(path string) (RegionStatus, error) {
	g, err := thisGuest()
	if err != nil {
		return RegionStatus{}, err
	}
	return g.inspect(path)
}

// ObserveRegion is [InspectRegion] without any write, so it is safe in a guest
// that is being migrated. The pages of dead processes still count as held. For
// memory that holds something else, the error wraps [ErrAbsent].
func ObserveRegion(path string) (RegionStatus, error) {
	g, err := thisGuest()
	if err != nil {
		return RegionStatus{}, err
	}
	f, _, err := g.findRegion(path, false)
	if errors.Is(err, errForeign) {
		return RegionStatus{}, explain(ErrAbsent, "%v", err)
	} else if err != nil {
		return RegionStatus{}, err
	}
	return g.inspectAndClose(f)
}

// ReclaimGuest frees the slot and the pages of a guest that [InspectRegion] has
// listed, and returns the bytes that became free: those that no other guest
// holds too. It clears those first, and ends the guest's drain. The caller vouches
// that the guest is dead or has left this host, and is not just paused.
func ReclaimGuest(path string, dead GuestStatus) (freed int64, err error) {
	g, err := thisGuest()
	if err != nil {
		return 0, err
	}
	return g.reclaim(path, dead)
}

func (g *guest) inspect(path string) (RegionStatus, error) {
	f, _, err := g.findRegion(path, true)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) {
		f, _, err = g.findRegion(path, false)
	}
	if err != nil {
		return RegionStatus{}, err
	}
	return g.inspectAndClose(f)
}

func (g *guest) inspectAndClose(f *regionFile) (RegionStatus, error) {
	l := layoutFor(int64(len(f.mem)))
	status := RegionStatus{Path: f.path, Size: l.size, Space: Space{l.capacity(), l.capacity()}}
	memory := Memory{Path: f.path, Mapping: f.mapping}
	err := f.guard(func() error {
		t, err := f.existing()
		// Reading a blank file would fill its holes.
		if t != nil || f.device {
			memory = f.measure()
		}
		if t == nil {
			return err
		}
		if f.writable {
			if err := t.sweep(g, 0, true); err != nil {
				return err
			}
		}
		status, err = t.status(g)
		return err
	})
	status.Device, status.Memory = f.made, memory
	status.Size += f.made.preamble()
	return status, errors.Join(err, f.close())
}

// existing returns the tables, or nil if the region has yet to be formatted.
func (f *regionFile) existing() (*tables, error) {
	if magic, err := f.peek(); magic == 0 || !f.complete() {
		return nil, err
	}
	t, err := f.readHeader()
	if err != nil || !f.writable {
		return t, err
	}
	return t, f.reserve(0, t.dataStart)
}

// status counts from the page table itself, and writes nothing.
func (t *tables) status(g *guest) (RegionStatus, error) {
	s := RegionStatus{Path: t.path, Formatted: true, ID: t.id, Size: t.size, Space: Space{Total: t.capacity()}}
	guests, _, err := t.guests()
	if err != nil {
		return s, err
	}
	processes, err := t.processes()
	if err != nil {
		return s, err
	}
	var domainOf [maxProcesses + 1]DomainID
	for _, p := range processes {
		if d := p.word.domain(); p.word.belongsTo(t.guest(d).word) {
			domainOf[p.id] = d
		}
	}
	var held [maxGuests + 1]int64
	var heldBy [maxProcesses + 1]int64
	cards := map[processID][]byte{}
	for page := range t.pages {
		w, err := t.page(page)
		if err != nil {
			return s, err
		}
		if w.free() {
			s.Space.Free += PageSize
			continue
		}
		if sheet := t.cardOn(page, w); sheet != nil {
			cards[w.holder(owner)] = sheet
		}
		heldBy[w.holder(owner)] += PageSize
		if w.holder(reader) != w.holder(owner) {
			heldBy[w.holder(reader)] += PageSize
		}
		a, b := domainOf[w.holder(owner)], domainOf[w.holder(reader)]
		held[a] += PageSize
		if b != a {
			held[b] += PageSize
		}
	}
	var live [maxGuests + 1]int
	for _, p := range processes {
		// One with a card has enrolled, so its kernel tells of its death.
		life, _ := t.signs(p.id)
		if d := domainOf[p.id]; d != 0 && p.word.state() == slotLive && (cards[p.id] == nil || life.Load()&lifeEnded == 0) {
			s.Processes = append(s.Processes, ProcessStatus{int(p.id), d, heldBy[p.id], cards[p.id]})
			live[d]++
		}
	}
	marks := t.marks()
	s.marks, s.Drained = marks, t.checkMarks(g, marks) != nil
	for _, slot := range guests {
		d := slot.domain
		gs := GuestStatus{Domain: d, Self: slot.word.key() == g.key(), Processes: live[d], Held: held[d], word: slot.word}
		if name, ok := t.readLabel(slot, nameLabel); ok {
			gs.Name = string(bytes.TrimRight(name, "\x00"))
		}
		gs.UUID = t.uuidIn(slot)
		gs.Drained = drains(marks, slot.word.key(), gs.UUID)
		if boot, ok := t.readLabel(slot, bootLabel); ok {
			gs.BootID = [16]byte(boot)
		}
		s.Guests = append(s.Guests, gs)
	}
	return s, nil
}

func (g *guest) reclaim(path string, dead GuestStatus) (freed int64, err error) {
	f, _, err := g.findRegion(path, true)
	if err != nil {
		return 0, err
	}
	err = f.guard(func() (err error) {
		freed, err = g.reclaimIn(f, guestSlot{dead.Domain, dead.word})
		return err
	})
	return freed, errors.Join(err, f.close())
}

func (g *guest) reclaimIn(f *regionFile, dead guestSlot) (int64, error) {
	t, err := f.existing()
	switch {
	case err != nil:
		return 0, err
	case t == nil || dead.domain > maxGuests || dead.word.state() == slotFree:
		return 0, fmt.Errorf("region %s has no domain %d (xsctl region status lists its guests)", f.path, dead.domain)
	case dead.word.key() == g.key():
		return 0, fmt.Errorf("domain %d of region %s is alive: it is this machine (end the processes that use the region, and their pages come back)", dead.domain, f.path)
	case dead.word.key() == g.visitorKey(f):
		return 0, fmt.Errorf("domain %d of region %s is a program on this machine that is clearing pages (it gives the ID back by itself)", dead.domain, f.path)
	}
	before, err := t.freeBytes()
	if err != nil {
		return 0, err
	}
	vm := t.uuidIn(dead)
	if !t.vacate(dead) {
		return 0, fmt.Errorf("domain %d of region %s has just changed hands, and was left alone (look again with xsctl region status)", dead.domain, f.path)
	}
	t.unmark(dead.word.key(), vm)
	if err := t.sweep(g, 0, true); err != nil {
		return 0, err
	}
	after, err := t.freeBytes()
	return max(after-before, 0), err
}
