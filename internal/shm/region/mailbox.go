package region

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/alloc"
	"github.com/xensock/xensock/internal/shm/region/layout"
	"github.com/xensock/xensock/internal/sys/memmap"
)

// A Process names one occupant of a process slot. Any value is safe to use.
type Process struct {
	Slot, Word uint64
}

func processIn(s alloc.ProcessSlot) Process { return Process{uint64(s.ID), uint64(s.Word)} }
func (p Process) id() layout.ProcessID      { return layout.ProcessID(p.Slot & layout.MaxProcesses) }

// Domain returns the guest in which the process says that it runs.
func (p Process) Domain() shm.DomainID { return layout.ProcessWord(p.Word).Domain() }

// A Directory is how the processes of a region find and signal each other when they have
// no network. Package vmnet uses it. Those of one back end are equal, and Alive and
// Doorbell must not be used once that is closed.
type Directory struct {
	Self    Process
	backend *Backend
}

// Directory also makes this process's death show in the region from now on.
func (b *Backend) Directory() (Directory, error) {
	err := b.use(func() error {
		b.showLife()
		return nil
	})
	return Directory{processIn(b.client.Process), b}, err
}

// Alive reports false once a process that has a Directory is known to have ended.
func (d Directory) Alive(p Process) bool {
	t := d.backend.client.Tables
	life, _ := signalsOf(t, p.id())
	now := t.Processes.Slot(p.id()).Word
	if now != layout.ProcessWord(p.Word) || now.State() != layout.SlotLive {
		return false
	}
	return now.BelongsTo(t.Guests.Slot(now.Domain()).Word) && life.Load()&lifeEnded == 0
}

// Doorbell returns a word that anyone may set bits in, to get the process's
// attention. It is in no page, so it is harmless to ring for one that is gone.
func (d Directory) Doorbell(p Process) *atomic.Uint32 {
	_, doorbell := signalsOf(d.backend.client.Tables, p.id())
	return doorbell
}

// ownerOf returns the process that has the named page open, or zero.
func (d Directory) ownerOf(name layout.PageName) layout.ProcessID {
	c := d.backend.client
	e := name.Extent()
	if name == 0 || e.First >= c.Pages {
		return 0
	}
	if w := c.PageTable.Unchecked(e.First); w.Generation() == e.Generation {
		return w.Holder(layout.Owner)
	}
	return 0
}

// entry reads one word of the header's table of mailboxes. It is vacant unless it
// names a page of a process that is not known to be dead.
func (d Directory) entry(i layout.Index) (name layout.PageName, listener Process, vacant bool) {
	c := d.backend.client
	name = layout.PageName(c.Words[layout.MailboxesAt+i].Load())
	id := d.ownerOf(name)
	if id == 0 {
		return name, Process{}, true
	}
	listener = processIn(c.Processes.Slot(id))
	return name, listener, !d.Alive(listener)
}

// find returns a port's listener, and the pages that it lists.
func (d Directory) find(domain shm.DomainID, port uint16) (_ Process, slots [layout.MailboxSlots]layout.PageName, found bool) {
	for i := range layout.MaxMailboxes {
		name, listener, vacant := d.entry(i)
		if vacant || listener.Domain() != domain {
			continue
		}
		words := memmap.Words(d.backend.client.BytesOf(name.Extent().First, 1))
		if words[layout.MailboxPortAt].Load() != layout.MailboxPort(port) {
			continue
		}
		for i := range slots {
			slots[i] = layout.PageName(words[layout.MailboxSlotsAt+i].Load())
		}
		// If the page is still the listener's, it was while it was read.
		if d.ownerOf(name) == listener.id() {
			return listener, slots, true
		}
	}
	return Process{}, slots, false
}

// Take claims a page from a port's mailbox, and names the listener. The page is nil if
// all are taken. The error wraps ECONNREFUSED if no living process has that mailbox.
func (d Directory) Take(domain shm.DomainID, port uint16) (page shm.Pages, listener Process, err error) {
	c := d.backend.client
	err = d.backend.use(func() error {
		if domain == 0 || domain > layout.MaxGuests || c.Guests.Slot(domain).Word.State() != layout.SlotLive {
			return shm.Explain(unix.ECONNREFUSED, "region %s has no domain %d (xsctl region status lists its guests; one gets its ID when it first uses the region)", c.Path(), domain)
		}
		process, slots, found := d.find(domain, port)
		if !found {
			return shm.Explain(unix.ECONNREFUSED, "nothing listens on port %d of domain %d in region %s (start the listener first, and check the domain ID with xsctl region status)", port, domain, c.Path())
		}
		listener = process
		for _, name := range slots {
			if d.ownerOf(name) != listener.id() {
				continue
			}
			if err := c.PageTable.Join(name.Extent(), c.Process.ID); err != nil {
				continue // Another dialler was first.
			}
			p, err := d.backend.openPages(name.Extent(), layout.Reader)
			if err == nil {
				page = p
			}
			return err
		}
		if !slices.ContainsFunc(slots[:], func(name layout.PageName) bool { return name != layout.NoPage }) {
			return fmt.Errorf("%w: region %s has none left for the listener on port %d of domain %d (close some connections, or use a larger region)", shm.ErrNoSpace, c.Path(), port, domain)
		}
		return nil
	})
	return page, listener, err
}

// A Mailbox is a page that only its listener writes, and that lists a page in each of
// its slots. Diallers read it without holding it. They write only to a page that it
// lists, which they first map like any offer: so each goes to one dialler, and is not
// reused under a dialler that stalls. A Mailbox is for one goroutine at a time.
type Mailbox struct {
	backend *Backend
	page    *pages
	port    uint16
	entryAt layout.Index // zero until the header names the page
	slots   [layout.MailboxSlots]layout.Extent
}

// Listen makes an empty mailbox for a port of this guest. The error wraps EADDRINUSE if a
// living process has one.
func (d Directory) Listen(port uint16) (*Mailbox, error) {
	c := d.backend.client
	m := &Mailbox{backend: d.backend, port: port}
	err := d.backend.use(func() error {
		if err := c.Sweep(); err != nil {
			return err
		}
		// The table shows this process's own ports, and those of other containers.
		// The lock settles a race between two processes.
		inUse := shm.Explain(unix.EADDRINUSE, "port %d of domain %d is in use (choose another, or port 0 for any)", port, c.Guest.Domain)
		if _, _, found := d.find(c.Guest.Domain, port); found {
			return inUse
		}
		locked, err := c.Lock(layout.PortLock(port), unix.F_WRLCK)
		if !locked {
			return cmp.Or(err, inUse)
		}
		if err := d.register(m); err != nil {
			return errors.Join(err, m.unregister())
		}
		return nil
	})
	if err == nil {
		return m, nil
	}
	if m.page != nil {
		err = errors.Join(err, m.page.Close())
	}
	return nil, err
}

func (d Directory) register(m *Mailbox) (err error) {
	if m.page, err = d.backend.offer(shm.PageSize); err != nil {
		return err
	}
	c := d.backend.client
	memmap.Words(m.page.mem)[layout.MailboxPortAt].Store(layout.MailboxPort(m.port))
	for i := range layout.MaxMailboxes {
		name, _, vacant := d.entry(i)
		if vacant && c.CompareAndSwap(layout.MailboxesAt+i, uint64(name), uint64(m.page.extent.Name())) {
			m.entryAt = layout.MailboxesAt + i
			return nil
		}
	}
	return shm.Explain(shm.ErrNoSpace, "region %s already has %d listeners, which is the most (close some, or free those of dead guests with xsctl region reclaim)", c.Path(), layout.MaxMailboxes)
}

// unregister frees the port, and leaves the mailbox's page open.
func (m *Mailbox) unregister() error {
	f := m.backend.file
	if m.entryAt != 0 {
		f.CompareAndSwap(m.entryAt, uint64(m.page.extent.Name()), 0)
	}
	_, err := f.Lock(layout.PortLock(m.port), unix.F_UNLCK)
	return err
}

// Fill lists a new page in a slot, once prepare has seen it.
func (m *Mailbox) Fill(slot int, prepare func(page []byte)) (page shm.Pages, err error) {
	err = m.backend.use(func() error {
		word := &memmap.Words(m.page.mem)[layout.MailboxSlotsAt+slot]
		p, err := m.backend.offer(shm.PageSize)
		if err != nil {
			word.Store(uint64(layout.NoPage))
			return err
		}
		prepare(p.mem)
		m.slots[slot] = p.extent
		word.Store(uint64(p.extent.Name()))
		page = p
		return nil
	})
	return page, err
}

// Taken reports whether a dialler has taken the page that a slot lists.
func (m *Mailbox) Taken(slot int) bool {
	c := m.backend.client
	e := m.slots[slot]
	return c.PageTable.Unchecked(e.First) != e.Offered(0, c.Process.ID)
}

// Close frees the port. The pages in the slots are closed separately.
func (m *Mailbox) Close() error {
	b := m.backend
	var err error
	b.mu.Lock()
	if _, open := b.open[m.page]; open {
		err = b.noteDamage(b.file.Guard(m.unregister))
	}
	b.mu.Unlock()
	return cmp.Or(err, m.page.Close())
}
