package grant

import (
	"cmp"
	"errors"
	"iter"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/granthook"
)

// A mailbox is a page that only its listener writes, posted in the header.
// Callers read it without holding it. They write only to a page that it lists,
// which they first map like any offer: so each goes to one caller, and is not
// reused under a caller that stalls.
type mailbox struct {
	page   *regionPages
	words  []atomic.Uint64
	port   uint16
	posted wordIndex
	slots  [granthook.Slots]extent
}

// A posting is a mailbox whose process is not known to be dead.
type posting struct {
	at    wordIndex
	word  pageName
	owner processSlot
	words []atomic.Uint64
}

// ownerOf returns the process that has the named page open, or zero.
func (t *tables) ownerOf(name pageName) processID {
	if e := name.extent(); name != 0 && e.first < t.pages {
		if w := pageWord(t.load(t.pageAt(e.first))); w.generation() == e.generation {
			return w.holder(owner)
		}
	}
	return 0
}

// postings yields every word of the table, with words nil where it is vacant.
func (r *region) postings() iter.Seq[posting] {
	t := r.tables
	return func(yield func(posting) bool) {
		for at := mailboxesAt; at < mailboxesAt+maxMailboxes; at++ {
			p := posting{at: at, word: pageName(t.load(at))}
			if id := t.ownerOf(p.word); id != 0 {
				p.owner = t.process(id)
				if r.Alive(p.owner.hook()) {
					p.words = t.words[t.dataStart/wordSize+int64(p.word.extent().first)*pageWords:][:pageWords]
				}
			}
			if !yield(p) {
				return
			}
		}
	}
}

// find returns a port's listener, and the pages that it lists.
func (r *region) find(d DomainID, port uint16) (listener processSlot, slots [granthook.Slots]pageName, found bool) {
	for p := range r.postings() {
		if p.words == nil || p.owner.word.domain() != d || p.words[mailboxPortAt].Load() != mailboxPort(port) {
			continue
		}
		for i := range slots {
			slots[i] = pageName(p.words[mailboxSlotsAt+i].Load())
		}
		// If the page is still the listener's, it was while it was read.
		if r.tables.ownerOf(p.word) == p.owner.id {
			return p.owner, slots, true
		}
	}
	return listener, slots, false
}

func (r *region) Post(port uint16) (granthook.Mailbox, error) {
	m := &mailbox{port: port}
	err := r.use(func() error {
		t := r.tables
		if err := t.sweep(r.guest, r.self.id, false); err != nil {
			return err
		}
		// The table shows this process's own ports, and those of other containers.
		// The lock settles a race between two processes.
		inUse := explain(unix.EADDRINUSE, "port %d of domain %d is in use (choose another, or port 0 for any)", port, r.home.domain)
		if _, _, found := r.find(r.home.domain, port); found {
			return inUse
		}
		if ok, err := t.lockByte(portLock(port), unix.F_WRLCK); err != nil {
			return err
		} else if !ok {
			return inUse
		}
		if err := r.post(m); err != nil {
			return errors.Join(err, r.unpost(m))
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

func (r *region) post(m *mailbox) (err error) {
	if m.page, err = r.offer(1); err != nil {
		return err
	}
	m.words = wordsOf(m.page.mem)
	m.words[mailboxPortAt].Store(mailboxPort(m.port))
	for p := range r.postings() {
		if p.words == nil && swap(r.tables.regionFile, p.at, p.word, m.page.extent.name()) {
			m.posted = p.at
			return nil
		}
	}
	return explain(ErrNoSpace, "region %s already has %d listeners, which is the most (close some, or free those of dead guests with xsctl region reclaim)", r.tables.path, maxMailboxes)
}

// unpost frees the port, and leaves the mailbox's page open.
func (r *region) unpost(m *mailbox) error {
	if m.posted != 0 {
		swap(r.tables.regionFile, m.posted, m.page.extent.name(), 0)
	}
	_, err := r.tables.lockByte(portLock(m.port), unix.F_UNLCK)
	return err
}

func (m *mailbox) Stock(slot int, prepare func([]byte)) (granthook.Page, error) {
	r := m.page.backend
	var p *regionPages
	err := r.use(func() (err error) {
		name := slotStarved
		if p, err = r.offer(1); err == nil {
			prepare(p.mem)
			m.slots[slot], name = p.extent, p.extent.name()
		}
		m.words[mailboxSlotsAt+slot].Store(uint64(name))
		return err
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (m *mailbox) Taken(slot int) bool {
	r, e := m.page.backend, m.slots[slot]
	return pageWord(r.tables.load(r.tables.pageAt(e.first))) != e.offered(0, r.self.id)
}

func (m *mailbox) Close() error {
	return cmp.Or(m.freePort(), m.page.Close())
}

func (m *mailbox) freePort() error {
	r := m.page.backend
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, open := r.open[m.page]; !open {
		return nil
	}
	return r.guard(func() error { return r.unpost(m) })
}

func (r *region) Take(domain uint32, port uint16) (page granthook.Page, listener granthook.Process, err error) {
	err = r.use(func() error {
		t, d := r.tables, DomainID(domain)
		if d == 0 || d > maxGuests || t.guest(d).word.state() != slotLive {
			return explain(unix.ECONNREFUSED, "region %s has no domain %d (xsctl region status lists its guests; one gets its ID when it first uses the region)", t.path, d)
		}
		process, slots, found := r.find(d, port)
		if !found {
			return explain(unix.ECONNREFUSED, "nothing listens on port %d of domain %d in region %s (start the listener first, and check the domain ID with xsctl region status)", port, d, t.path)
		}
		listener = process.hook()
		starved := 0
		for _, name := range slots {
			if name == slotStarved {
				starved++
			} else if t.ownerOf(name) == process.id && t.join(name.extent(), r.self.id) == nil {
				p, err := r.hold(name.extent(), reader)
				if err == nil {
					page = p
				}
				return err
			}
		}
		if starved == len(slots) {
			return explain(ErrNoSpace, "%v: region %s has none left for the listener on port %d of domain %d (close some connections, or use a larger region)", ErrNoSpace, t.path, port, d)
		}
		return nil
	})
	return page, listener, err
}
