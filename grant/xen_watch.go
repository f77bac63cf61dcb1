package grant

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/sys/xen"
)

const (
	// xenPresence is a node that every domain may read. A destroyed guest sends no
	// notice, but its toolstack removes its nodes; a paused one keeps them. All
	// processes of a guest share the one node and leave it, so none pile up.
	xenPresence = "data/xensock"
	// xenPoll is how often the node is read when a watch cannot be relied on.
	xenPoll = 2 * time.Second
)

// announce makes this guest's presence node. It needs b.mu.
func (b *xenBackend) announce() error {
	if b.announced {
		return nil
	}
	// The value comes last, so that it vouches for the permissions. Writing it
	// again would rouse every peer for nothing.
	const ready = "1"
	if value, _ := b.store.Read(xenPresence); value != ready {
		if err := b.store.Write(xenPresence, ""); err != nil {
			return err
		}
		if err := b.store.ShareWithAll(xenPresence, b.self); err != nil {
			return err
		}
		if err := b.store.Write(xenPresence, ready); err != nil {
			return err
		}
	}
	b.announced = true
	return nil
}

// A xenWatch follows the presence node of one domain, for all joins with it.
type xenWatch struct {
	path    string
	changed chan struct{}
	done    chan struct{}
	cancel  func() error            // nil if xenstore refused the watch
	joins   map[*xenEvents]struct{} // under the back end's lock
}

// watch needs b.mu.
func (b *xenBackend) watch(e *xenEvents) {
	peer := e.own.reader
	if peer == b.self {
		return
	}
	w := b.watches[peer]
	if w == nil {
		w = &xenWatch{
			path:    xen.Home(peer) + "/" + xenPresence,
			changed: make(chan struct{}, 1),
			done:    make(chan struct{}),
			joins:   make(map[*xenEvents]struct{}),
		}
		// A guest's quota is about a hundred watches. Beyond it, follow polls.
		w.cancel, _ = b.store.Watch(w.path, w.changed)
		b.watches[peer] = w
		go b.follow(w, b.store)
	}
	w.joins[e] = struct{}{}
	// The node may have gone just before this join.
	syncx.Notify(w.changed)
}

// unwatch needs b.mu.
func (b *xenBackend) unwatch(e *xenEvents) error {
	w := b.watches[e.own.reader]
	if w == nil {
		return nil
	}
	delete(w.joins, e)
	if len(w.joins) > 0 {
		return nil
	}
	delete(b.watches, e.own.reader)
	close(w.done)
	if w.cancel == nil {
		return nil
	}
	return w.cancel()
}

func (b *xenBackend) follow(w *xenWatch, store *xen.Store) {
	var again <-chan time.Time
	for {
		select {
		case <-w.done:
			return
		case <-w.changed:
		case <-again:
		}
		// What is read says nothing of later joins, which may be with a new guest
		// that has the same ID.
		b.mu.Lock()
		joins := slices.Collect(maps.Keys(w.joins))
		b.mu.Unlock()
		_, err := store.Read(w.path)
		// xenstore tells a missing node from a forbidden one only to those who
		// may read its parent.
		known := err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
		again = nil
		if !known || w.cancel == nil {
			again = time.After(xenPoll)
		}
		if known {
			b.mu.Lock()
			for _, e := range joins {
				e.checkGuest(err == nil)
			}
			b.mu.Unlock()
		}
	}
}
