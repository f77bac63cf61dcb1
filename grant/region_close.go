package grant

import (
	"errors"
	"maps"
	"slices"
)

// Close clears the pages if the other end has let go already. That can take long in
// uncached memory, so it does not keep the back end's other users waiting.
func (p *regionPages) Close() error {
	r := p.backend
	r.releasing.RLock()
	defer r.releasing.RUnlock()
	if !r.forget(p) {
		return nil
	}
	err := r.tables.guard(func() error { return r.release(p) })

	r.mu.Lock()
	defer r.mu.Unlock()
	r.noteDamage(err)
	return err
}

// forget takes p off the list of open pages, and reports whether it was there.
func (r *region) forget(p *regionPages) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, open := r.open[p]; !open {
		return false
	}
	delete(r.open, p)
	if p.role == owner {
		r.offered -= int64(len(p.mem))
	}
	return true
}

// release needs the file's guard.
func (r *region) release(p *regionPages) error {
	// Without its seat, this process's pages are a sweep's to take at any moment. And in
	// a region that was formatted anew, generations start again.
	if err := r.checkSeat(); err != nil {
		return err
	}
	whole, err := r.tables.release(p.extent, p.role, r.self.id)
	if whole || err != nil {
		return err
	}
	if err := r.checkSeat(); err != nil {
		return err
	}
	return r.tables.damaged("the entries from page %d on no longer name their holder", p.extent.first)
}

// Close returns once all clearing is done, including what other goroutines began.
func (r *region) Close() error {
	r.closing.Lock()
	defer r.closing.Unlock()
	open, wasOpen := r.beginClose()
	if !wasOpen {
		return nil
	}
	var failure error
	for _, p := range open {
		if err := p.Close(); err != nil {
			failure = err
		}
	}

	r.releasing.Lock()
	defer r.releasing.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	// A slot that may still hold pages is left for a sweep.
	if r.broken == nil {
		failure = r.guard(r.leave)
	}
	return errors.Join(failure, r.tables.close())
}

// beginClose refuses all further use, and returns the pages that are open.
func (r *region) beginClose() (open []*regionPages, wasOpen bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, false
	}
	r.closed = true
	// The kernel must be done with the slot before the next tenant gets it.
	if r.endLife != nil {
		r.endLife()
	}
	return slices.Collect(maps.Keys(r.open)), true
}

// leave frees this process's slot. It sweeps first, since the messages that it
// exchanged with a killed peer would otherwise stay until the region is next opened.
func (r *region) leave() (err error) {
	if r.checkSeat() == nil {
		err = r.tables.sweep(r.guest, r.self.id, false)
		r.tables.setState(r.self, slotFree)
	}
	return err
}
