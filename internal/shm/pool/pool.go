package pool

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/procstatus"
)

// grace is how long a back end stays open for the next user, and how long a
// failure to open it is believed. Opening one costs more than a connection.
const grace = 2 * time.Second

// A Pool keeps back ends open for those who share them, gives up those that are
// drained or lost, and opens those that come later. It shows one card for all.
//
// A caller may hold a lock of its own around any call: the pool calls its
// members only while it holds none.
type Pool struct {
	changes atomic.Uint64 // counts new back ends and notices

	mu      sync.Mutex
	entries map[key]*entry
	open    map[*hold]struct{} // with those that only refs keep
	views   int
	pinned  int // of the views
	members map[Member]struct{}
	watcher *time.Timer // nil while there is nothing to watch
	hotplug hotplug
	display display
}

// New takes the label for the card.
func New(label string) *Pool {
	return &Pool{entries: map[key]*entry{}, open: map[*hold]struct{}{}, members: map[Member]struct{}{}, display: display{own: procstatus.Card{Label: label}}}
}

type key struct {
	kind   grant.Kind
	region string
	share  int64
}

// open opens all back ends of the kind. It may return some and an error.
func (k key) open() ([]grant.Backend, error) {
	if k.kind == grant.Region {
		return grant.OpenRegions(k.region, k.share)
	}
	backend, err := Open(k.kind, "")
	if err != nil {
		return nil, err
	}
	return []grant.Backend{backend}, nil
}

// An entry is what there is of one kind of back end.
type entry struct {
	key
	holds   []*hold
	err     error
	scanned time.Time
	views   int
	idle    time.Time // since when there has been no view
	rescans int       // that are still due

	generation atomic.Uint64 // counts the changes of holds
}

// A hold is an open back end. Its entry counts as one of its users.
type hold struct {
	backend grant.Backend
	users   int
	notice  atomic.Pointer[error] // what grant.Standing had against it
	shown   []byte                // the sheet that it has
}

// Close does not wait out the grace. It comes after all views and refs have
// been closed.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expire(0)
}

// The rest of this file needs the pool's mutex.

// enter returns the entry for one more view.
func (p *Pool) enter(k key) *entry {
	e := p.entries[k]
	if e == nil {
		e = &entry{key: k}
		p.entries[k] = e
	}
	e.views++
	if len(e.holds) == 0 && time.Since(e.scanned) >= grace {
		p.scan(e)
	}
	return e
}

// scan opens an entry's back ends anew, but keeps those that it has already.
func (p *Pool) scan(e *entry) {
	opened, err := e.open()
	var listed, fresh []*hold
	for _, backend := range opened {
		if i := slices.IndexFunc(e.holds, func(h *hold) bool { return h.backend.Identity() == backend.Identity() }); i >= 0 {
			backend.Close()
			listed, e.holds = append(listed, e.holds[i]), slices.Delete(e.holds, i, i+1)
			continue
		}
		h := &hold{backend: backend, users: 1}
		p.open[h] = struct{}{}
		listed, fresh = append(listed, h), append(fresh, h)
	}
	e.holds, e.err, e.scanned = append(listed, e.holds...), err, time.Now()
	if len(fresh) == 0 {
		return
	}
	e.generation.Add(1)
	p.changes.Add(1)
	// A drain that began meanwhile either finds the card, or is found here.
	p.show()
	for _, h := range fresh {
		if notice := grant.Standing(h.backend); notice != nil {
			p.retire(e, h, notice)
		}
	}
}

// retire lends a back end no more. It is closed with its last ref.
func (p *Pool) retire(e *entry, h *hold, notice error) {
	i := slices.Index(e.holds, h)
	if i < 0 {
		return
	}
	e.holds, e.err, e.rescans = slices.Delete(e.holds, i, i+1), notice, settling
	e.generation.Add(1)
	p.notify(h, notice)
	p.drop(h)
}

// notify keeps the worse of two notices.
func (p *Pool) notify(h *hold, notice error) {
	if old := h.notice.Load(); old == nil || errors.Is(notice, grant.ErrLost) && !errors.Is(*old, grant.ErrLost) {
		h.notice.Store(&notice)
		p.changes.Add(1)
	}
}

func (p *Pool) drop(h *hold) {
	h.users--
	if h.users == 0 {
		delete(p.open, h)
		h.backend.Close()
	}
}

// expire closes what has been idle for so long, and with the last of it the
// card and the watcher.
func (p *Pool) expire(after time.Duration) {
	for k, e := range p.entries {
		if e.views == 0 && time.Since(e.idle) >= after {
			delete(p.entries, k)
			for _, h := range e.holds {
				p.drop(h)
			}
			e.holds = nil
		}
	}
	if p.watcher != nil && p.views == 0 && len(p.entries) == 0 && len(p.open) == 0 {
		p.watcher.Stop()
		p.watcher = nil
		p.display.clear()
	}
}
