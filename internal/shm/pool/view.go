package pool

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/procstatus"
)

// A View is a pool's back ends, as far as some Options allow them.
type View struct {
	pool    *Pool
	options Options
	entries map[grant.Kind]*entry
	pin     *Ref // all that a pinned view ever lends
}

// A Member is a link.
type Member interface {
	// Review tells it that the back ends have changed. It must not wait.
	Review()
	// Describe returns its row of the card, and why it would not follow a drain, if so.
	Describe() (row procstatus.Row, obstacle string)
}

// View opens what the pool does not have open yet.
func (p *Pool) View(o Options) *View {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.view(o, nil)
}

// Another returns a view like s, which must be open. If s is pinned, it has the
// very same back ends, whatever has become of the pool's since.
func (s *View) Another() *View {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	return s.pool.view(s.options, s)
}

func (p *Pool) view(o Options, like *View) *View {
	s := &View{pool: p, options: o, entries: map[grant.Kind]*entry{}}
	p.views++
	if p.watcher == nil {
		p.startWatcher()
	}
	for _, kind := range o.Kinds {
		k := key{kind: kind}
		if kind == grant.Region {
			k.region, k.share = o.Region, o.Share
		}
		s.entries[kind] = p.enter(k)
	}
	if o.ByDomain {
		s.pin = cmp.Or(like, s).acquire()
		p.pinned++
	}
	return s
}

// Close is called once. Refs stay good.
func (s *View) Close() {
	p := s.pool
	s.pin.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.views--
	if s.Pinned() {
		p.pinned--
	}
	for _, e := range s.entries {
		e.views, e.idle = e.views-1, time.Now()
	}
}

// Pinned reports whether the view keeps its first back ends, drained or not.
func (s *View) Pinned() bool { return s.pin != nil }

// Generation differs from that of a ref if another would be worth a try.
func (s *View) Generation() (sum uint64) {
	for _, e := range s.entries {
		sum += e.generation.Load()
	}
	return sum
}

// Join has m reviewed and described until it calls leave.
func (s *View) Join(m Member) (leave func()) {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.members[m] = struct{}{}
	return func() {
		last, _ := m.Describe()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.members, m)
		p.display.remember(last)
	}
}

// A Ref keeps back ends open. One that is made by hand has nothing to give
// back, and neither has nil.
type Ref struct {
	Set
	Generation uint64

	view  *View
	holds []*hold
}

// Acquire returns the back ends that there are now.
func (s *View) Acquire() *Ref {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	return s.acquire()
}

func (s *View) acquire() *Ref {
	l := &Ref{Generation: s.Generation(), view: s}
	if s.Pinned() {
		l.Set, l.holds = s.pin.Set, s.pin.holds
	} else {
		l.Set = s.options.choose(func(kind grant.Kind) (opened []grant.Backend, _ error) {
			e := s.entries[kind]
			for _, h := range e.holds {
				opened, l.holds = append(opened, h.backend), append(l.holds, h)
			}
			return opened, e.err
		})
	}
	for _, h := range l.holds {
		h.users++
	}
	return l
}

// Only returns a ref of its own for one of the back ends. From a pinned view
// it has them all, as domain IDs and channels depend on the others.
func (l *Ref) Only(backend grant.Backend) *Ref {
	if l.view == nil {
		return nil
	}
	l.view.pool.mu.Lock()
	defer l.view.pool.mu.Unlock()
	part := &Ref{view: l.view, holds: slices.DeleteFunc(slices.Clone(l.holds), func(h *hold) bool {
		return h.backend != backend && !l.view.Pinned()
	})}
	for _, h := range part.holds {
		h.users++
	}
	return part
}

// Notice is the worst that grant.Standing has said of the ref's back ends. It
// may be called at any time, and is up to a second late.
func (l *Ref) Notice() (worst error) {
	if l == nil {
		return nil
	}
	for _, h := range l.holds {
		if notice := h.notice.Load(); notice != nil && !errors.Is(worst, grant.ErrLost) {
			worst = *notice
		}
	}
	return worst
}

// LostRegion is Notice for the loss of a region, but is never late.
func (l *Ref) LostRegion() error {
	if l == nil {
		return nil
	}
	for _, h := range l.holds {
		if h.backend.Identity().Kind != grant.Region {
			continue
		}
		// One that has been closed says nothing, but has left a notice.
		for _, err := range []error{grant.Standing(h.backend), l.Notice()} {
			if errors.Is(err, grant.ErrLost) {
				return err
			}
		}
	}
	return nil
}

// Close is called once, in place of closing the back ends.
func (l *Ref) Close() {
	if l == nil || l.view == nil {
		return
	}
	p := l.view.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range l.holds {
		p.drop(h)
	}
}
