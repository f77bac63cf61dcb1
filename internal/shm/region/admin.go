package region

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/procstatus"
	"github.com/xensock/xensock/internal/shm/region/alloc"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// Package grant documents the three status types, and the functions of this file.

type Status struct {
	Path      string
	Formatted bool
	ID        [16]byte
	Device    device.Type
	Size      int64
	Space     shm.Space
	Memory    shm.Memory
	Guests    []GuestStatus
	Processes []ProcessStatus
	Drained   bool

	marks   alloc.Marks
	inAreas int64
}

// AreaBytes returns how much of a region is in areas. While an area's owner holds it, it also counts
// as held by that process and its guest.
func AreaBytes(s Status) int64 { return s.inAreas }

func (s Status) Drains(vm [16]byte) bool { return slices.Contains(s.marks, layout.UUIDMark(vm)) }

type ProcessStatus struct {
	Slot   int
	Domain shm.DomainID
	Held   int64
	Card   []byte // an encoded procstatus.Status
}

type GuestStatus struct {
	Domain    shm.DomainID
	Name      string
	UUID      [16]byte
	BootID    [16]byte
	Self      bool
	Processes int
	Held      int64
	Drained   bool

	word layout.GuestWord // lets Reclaim tell whether the slot has changed hands
}

// Create makes path a formatted region, and reports false if it was one already.
func Create(kind device.Type, path string, size int64, mode fs.FileMode) (created bool, err error) {
	return device.Create(kind, path, size, mode, func(f *device.File) error {
		_, err := alloc.Format(f)
		return err
	})
}

// withFile opens a region for writing, and runs do with faults caught.
func (g *Guest) withFile(path string, do func(file) error) error {
	f, err := g.find(path, true)
	if err != nil {
		return err
	}
	err = f.Guard(func() error { return do(f) })
	return errors.Join(err, f.Close())
}

// existing returns the tables, or nil if the region has yet to be formatted.
func existing(f file) (*alloc.Tables, error) {
	if magic, err := f.Peek(); magic == 0 || !alloc.Formatted(f) {
		return nil, err
	}
	t, err := alloc.Open(f)
	if err != nil {
		return nil, err
	}
	return t, f.Reserve(0, t.DataStart)
}

// Drain marks the guest with a UUID as drained, or g if that is zero.
func (g *Guest) Drain(path string, vm [16]byte) error {
	return g.changeMarks(path, vm, (*alloc.Tables).Drain)
}

// Resume undoes Drain.
func (g *Guest) Resume(path string, vm [16]byte) error {
	return g.changeMarks(path, vm, (*alloc.Tables).Resume)
}

// changeMarks formats a blank region, since a mark must be there for its first user.
func (g *Guest) changeMarks(path string, vm [16]byte, change func(*alloc.Tables, *alloc.Kernel, [16]byte) error) error {
	err := g.withFile(path, func(f file) error {
		t, err := alloc.Format(f)
		if err != nil {
			return err
		}
		return change(t, &g.Kernel, vm)
	})
	if errors.Is(err, ErrSplitAtomics) && vm == [16]byte{} {
		return nil // This guest uses no region, whether it is marked or not.
	}
	return err
}

// Reclaim frees the slot and the pages of a guest that Inspect has listed.
func (g *Guest) Reclaim(path string, dead GuestStatus) (freed int64, err error) {
	err = g.withFile(path, func(f file) error {
		t, err := existing(f)
		if err != nil {
			return err
		} else if t == nil || dead.Domain > layout.MaxGuests || dead.word.State() == layout.SlotFree {
			return fmt.Errorf("region %s has no domain %d (xsctl region status lists its guests)", f.Path(), dead.Domain)
		}
		freed, err = t.Reclaim(&g.Kernel, alloc.GuestSlot{Domain: dead.Domain, Word: dead.word})
		return err
	})
	return freed, err
}

// Scrub clears the free pages that hold data, and leaves a blank region blank.
func (g *Guest) Scrub(path string) (cleared int64, err error) {
	err = g.withFile(path, func(f file) error {
		t, err := existing(f)
		if t != nil && err == nil {
			cleared, err = t.Scrub(&g.Kernel)
		}
		return err
	})
	return cleared, err
}

// Inspect describes a region, after a sweep if it may write.
func (g *Guest) Inspect(path string) (Status, error) {
	f, err := g.find(path, true)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) || errors.Is(err, ErrSplitAtomics) {
		f, err = g.find(path, false)
	}
	if err != nil {
		return Status{}, err
	}
	return g.describeAndClose(f)
}

// Observe describes a region without any write.
func (g *Guest) Observe(path string) (Status, error) {
	f, err := g.find(path, false)
	if errors.Is(err, layout.ErrForeign) {
		return Status{}, shm.Explain(shm.ErrAbsent, "%v", err)
	} else if err != nil {
		return Status{}, err
	}
	return g.describeAndClose(f)
}

func (g *Guest) describeAndClose(f *device.File) (Status, error) {
	blank := layout.For(int64(len(f.Bytes())))
	s := Status{Path: f.Path(), Device: f.Type, Size: blank.Size, Space: shm.Space{Free: blank.Capacity(), Total: blank.Capacity()}}
	s.Memory = shm.Memory{Path: f.Path(), Mapping: f.Mapping}
	err := f.Guard(func() error {
		t, err := existing(f)
		if err != nil {
			return err
		}
		// Reading a blank file would fill its holes.
		if t != nil || f.Mapping != shm.MappedFile {
			s.Memory = f.Measure()
		}
		if t == nil {
			return nil
		}
		if f.Writable {
			if err := t.SweepAll(&g.Kernel); err != nil {
				return err
			}
		}
		return s.read(t, &g.Kernel)
	})
	s.Size += f.Preamble()
	return s, errors.Join(err, f.Close())
}

// usage is who holds a region's pages, counted from the page table itself.
type usage struct {
	domainOf  [layout.MaxProcesses + 1]shm.DomainID // zero for a keeper, and for a process whose guest is gone
	byProcess [layout.MaxProcesses + 1]int64
	byGuest   [layout.MaxGuests + 1]int64
	free      int64
	inAreas   int64
	statusOf  map[layout.ProcessID][]byte
}

func countUsage(t *alloc.Tables, processes []alloc.ProcessSlot) (*usage, error) {
	u := &usage{statusOf: map[layout.ProcessID][]byte{}}
	for _, p := range processes {
		guest := t.Guests.Slot(p.Word.Domain())
		if p.Word.BelongsTo(guest.Word) && !guest.IsKeepers() {
			u.domainOf[p.ID] = guest.Domain
		}
	}
	for page := range t.Pages {
		w, err := t.PageTable.Word(page)
		if err != nil {
			return nil, err
		} else if w.Free() {
			u.free += shm.PageSize
			continue
		}
		owner, reader := w.Holder(layout.Owner), w.Holder(layout.Reader)
		if status := statusIn(t, page, w); status != nil {
			u.statusOf[owner] = status
		}
		if t.IsKeeper(reader) {
			u.inAreas += shm.PageSize
		}
		u.byProcess[owner] += shm.PageSize
		if reader != owner {
			u.byProcess[reader] += shm.PageSize
		}
		u.byGuest[u.domainOf[owner]] += shm.PageSize
		if u.domainOf[reader] != u.domainOf[owner] {
			u.byGuest[u.domainOf[reader]] += shm.PageSize
		}
	}
	return u, nil
}

// statusIn returns a copy of the page if Publish wrote it, and else nil.
func statusIn(t *alloc.Tables, number int, w layout.PageWord) (status []byte) {
	const single = layout.PageFirst | layout.PageLast
	if w&(single|layout.PageMapped) != single {
		return nil
	}
	// A page that has only just been claimed may be a hole. One that cannot be read is no status.
	written, _ := t.HasData(t.OffsetOf(number), make([]byte, len(procstatus.Magic)))
	page := t.BytesOf(number, 1)
	if !written || !bytes.HasPrefix(page, []byte(procstatus.Magic)) {
		return nil
	}
	// Its owner may be rewriting it.
	for try := 0; try < 4 && !bytes.Equal(status, page); try++ {
		status = bytes.Clone(page)
	}
	return status
}

// read fills in what the tables say, and writes nothing to them.
func (s *Status) read(t *alloc.Tables, k *alloc.Kernel) error {
	s.Formatted = true
	s.ID = t.ID
	s.Size = t.Size
	s.Space = shm.Space{Total: t.Capacity()}
	guests, _, err := t.Guests.List()
	if err != nil {
		return err
	}
	processes, err := t.Processes.List()
	if err != nil {
		return err
	}
	u, err := countUsage(t, processes)
	if err != nil {
		return err
	}
	s.Space.Free = u.free
	s.inAreas = u.inAreas
	var live [layout.MaxGuests + 1]int
	for _, p := range processes {
		// A process that has published its status has its kernel tell of its death.
		life, _ := signalsOf(t, p.ID)
		died := u.statusOf[p.ID] != nil && life.Load()&lifeEnded != 0
		if d := u.domainOf[p.ID]; d != 0 && p.Word.State() == layout.SlotLive && !died {
			s.Processes = append(s.Processes, ProcessStatus{int(p.ID), d, u.byProcess[p.ID], u.statusOf[p.ID]})
			live[d]++
		}
	}
	s.marks = t.Marks()
	s.Drained = t.CheckDrain(k) != nil
	for _, slot := range slices.DeleteFunc(guests, alloc.GuestSlot.IsKeepers) {
		d := slot.Domain
		g := GuestStatus{Domain: d, UUID: t.Guests.UUID(slot), Self: slot.Word.Key() == k.Key(), Processes: live[d], Held: u.byGuest[d], word: slot.Word}
		g.Drained = s.marks.Drain(slot.Word.Key(), g.UUID)
		if name, ok := t.Guests.Label(slot, layout.NameLabel); ok {
			g.Name = string(bytes.TrimRight(name, "\x00"))
		}
		if boot, ok := t.Guests.Label(slot, layout.BootLabel); ok {
			g.BootID = [16]byte(boot)
		}
		s.Guests = append(s.Guests, g)
	}
	return nil
}
