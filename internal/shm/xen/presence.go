package xen

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
)

const (
	// presenceNode is a node that every domain may read. A destroyed guest sends no
	// notice, but its toolstack removes its nodes; a paused one keeps them. All
	// processes of a guest share the one node and leave it, so none pile up.
	presenceNode = "data/xensock"
	// pollInterval is how often the node is read when a watch cannot be relied on.
	pollInterval = 2 * time.Second
)

// presence shows peers that this guest exists, and watches their guests in turn.
type presence struct {
	mu        *sync.Mutex // the back end's
	self      sysxen.Domain
	store     *sysxen.Store
	announced bool // this guest's node is known to exist
	watches   map[sysxen.Domain]*domainWatch
}

// announce makes this guest's presence node.
func (p *presence) announce() error {
	if p.announced {
		return nil
	}
	// The value comes last, so that it vouches for the permissions. Writing it
	// again would wake every peer for nothing.
	const ready = "1"
	if value, _ := p.store.Read(presenceNode); value != ready {
		if err := p.store.Write(presenceNode, ""); err != nil {
			return err
		}
		if err := p.store.ShareWithAll(presenceNode, p.self); err != nil {
			return err
		}
		if err := p.store.Write(presenceNode, ready); err != nil {
			return err
		}
	}
	p.announced = true
	return nil
}

// A domainWatch follows the presence node of one domain, for all joins with it.
type domainWatch struct {
	*sysxen.Watch
	path  string
	done  chan struct{}
	joins map[*Events]struct{} // under the back end's lock
}

// watch has e told when the guest of its peer goes, until unwatch.
func (p *presence) watch(e *Events) {
	peer := e.own.reader
	if peer == p.self {
		return
	}
	w := p.watches[peer]
	if w == nil {
		path := sysxen.Home(peer) + "/" + presenceNode
		w = &domainWatch{p.store.Watch(path), path, make(chan struct{}), make(map[*Events]struct{})}
		p.watches[peer] = w
		go p.follow(w)
	}
	w.joins[e] = struct{}{}
	// The node may have gone just before this join.
	syncx.Notify(w.Changed)
}

func (p *presence) unwatch(e *Events) error {
	w := p.watches[e.own.reader]
	if w == nil {
		return nil
	}
	delete(w.joins, e)
	if len(w.joins) > 0 {
		return nil
	}
	delete(p.watches, e.own.reader)
	close(w.done)
	return w.Close()
}

// follow is the goroutine of one watch. It takes the lock itself, but not while it asks xenstore.
func (p *presence) follow(w *domainWatch) {
	var again <-chan time.Time
	for {
		select {
		case <-w.done:
			return
		case <-w.Changed:
		case <-again:
		}
		// What is read says nothing of later joins, which may be with a new guest
		// that has the same ID.
		p.mu.Lock()
		joins := slices.Collect(maps.Keys(w.joins))
		p.mu.Unlock()
		_, err := p.store.Read(w.path)
		if err != nil && !sysxen.Absent(err) {
			again = time.After(pollInterval)
			continue
		}
		again = w.Poll(pollInterval)
		p.mu.Lock()
		for _, e := range joins {
			e.checkGuest(err == nil)
		}
		p.mu.Unlock()
	}
}
