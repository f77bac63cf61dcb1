package pool

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/procstatus"
)

// A Supply is a pool's back ends, as far as some Options allow them.
type Supply struct {
	pool    *Pool
	options Options
	entries map[grant.Kind]*entry
	pin     *Loan // all that a pinned supply ever lends
}

// A Member is a link.
type Member interface {
	// Review tells it that the back ends have changed. It must not wait.
	Review()
	// Describe returns its row of the card, and why it would not follow a drain, if so.
	Describe() (row procstatus.Row, obstacle string)
}

// Supply opens what the pool does not have open yet.
func (p *Pool) Supply(o Options) *Supply {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.supply(o, nil)
}

// Another returns a supply like s, which must be open. If s is pinned, it has the
// very same back ends, whatever has become of the pool's since.
func (s *Supply) Another() *Supply {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	return s.pool.supply(s.options, s)
}

func (p *Pool) supply(o Options, like *Supply) *Supply {
	s := &Supply{pool: p, options: o, entries: map[grant.Kind]*entry{}}
	if p.supplies++; p.watcher == nil {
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
		s.pin = cmp.Or(like, s).borrow()
		p.pinned++
	}
	return s
}

// Close is called once. Loans stay good.
func (s *Supply) Close() {
	p := s.pool
	s.pin.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.supplies--; s.Pinned() {
		p.pinned--
	}
	for _, e := range s.entries {
		e.supplies, e.idle = e.supplies-1, time.Now()
	}
}

// Pinned reports whether the supply keeps its first back ends, drained or not.
func (s *Supply) Pinned() bool { return s.pin != nil }

// Generation differs from that of a loan if another would be worth a try.
func (s *Supply) Generation() (sum uint64) {
	for _, e := range s.entries {
		sum += e.generation.Load()
	}
	return sum
}

// Join has m reviewed and described until it calls leave.
func (s *Supply) Join(m Member) (leave func()) {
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

// A Loan keeps back ends open. One that is made by hand has nothing to give
// back, and neither has nil.
type Loan struct {
	Set
	Generation uint64

	supply *Supply
	holds  []*hold
}

// Borrow returns the back ends that there are now.
func (s *Supply) Borrow() *Loan {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	return s.borrow()
}

func (s *Supply) borrow() *Loan {
	l := &Loan{Generation: s.Generation(), supply: s}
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

// Only returns a loan of its own for one of the back ends. From a pinned supply
// it has them all, as domain IDs and channels depend on the others.
func (l *Loan) Only(backend grant.Backend) *Loan {
	if l.supply == nil {
		return nil
	}
	l.supply.pool.mu.Lock()
	defer l.supply.pool.mu.Unlock()
	part := &Loan{supply: l.supply, holds: slices.DeleteFunc(slices.Clone(l.holds), func(h *hold) bool {
		return h.backend != backend && !l.supply.Pinned()
	})}
	for _, h := range part.holds {
		h.users++
	}
	return part
}

// Notice is the worst that grant.Standing has said of the loan's back ends. It
// may be called at any time, and is up to a second late.
func (l *Loan) Notice() (worst error) {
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
func (l *Loan) LostRegion() error {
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
func (l *Loan) Close() {
	if l == nil || l.supply == nil {
		return
	}
	p := l.supply.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range l.holds {
		p.drop(h)
	}
}
