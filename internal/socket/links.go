package socket

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/neighbour"
)

// maxCallers is how many links a hub accepts. Connections of further processes stay on TCP.
const maxCallers = 4096

// links are all of a hub's links.
type links struct {
	hub *Hub

	mu       sync.Mutex
	open     map[*link]struct{}
	callers  map[linkID]*link // those that this hub has accepted
	greeting int              // counts the calls whose hello has not come yet
	calls    map[neighbour.Found]*call
	byPeer   map[peerKey]*link // those that this hub has opened
}

// A call is an attempt to get a link to one candidate.
type call struct {
	done chan struct{} // is closed once the other fields are final
	link *link
	err  error
}

// A peerKey names the hub at the other end of a link, and the way to it. Its listeners share the link.
type peerKey struct {
	owner     neighbour.ID
	uid       uint32
	own, peer netip.Addr
}

func (ls *links) all() []*link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return slices.Collect(maps.Keys(ls.open))
}

// to returns the link to a candidate, and opens it if there is none.
func (ls *links) to(candidate neighbour.Found) (*link, error) {
	ls.mu.Lock()
	c, begun := ls.calls[candidate]
	if !begun {
		c = &call{done: make(chan struct{})}
		ls.initLocked()
		ls.calls[candidate] = c
	}
	ls.mu.Unlock()
	if !begun {
		ls.call(candidate, c)
	}
	<-c.done
	return c.link, c.err
}

func (ls *links) initLocked() {
	if ls.open == nil {
		ls.open = map[*link]struct{}{}
		ls.calls = map[neighbour.Found]*call{}
		ls.callers = map[linkID]*link{}
		ls.byPeer = map[peerKey]*link{}
	}
}

func (ls *links) call(candidate neighbour.Found, c *call) {
	defer close(c.done)
	peer, err := candidate.Call(ls.hub.ctx)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if err != nil {
		c.err = err
		delete(ls.calls, candidate)
		return
	}
	key := peerKey{candidate.Owner, peer.UID, peer.Own, peer.Peer}
	c.link = ls.byPeer[key]
	if c.link != nil {
		peer.Conn.Close()
		return
	}
	own := newCredentials()
	_ = sendHello(peer.Conn, stepOpen, own) // The link's goroutine finds a stream that has broken.
	c.link = startLink(ls.hub, peer, true, own)
	ls.byPeer[key] = c.link
	ls.open[c.link] = struct{}{}
}

// waysTo returns the candidates that have led to a link which this hub has opened.
func (ls *links) waysTo(l *link) (candidates []neighbour.Found) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for candidate, c := range ls.calls {
		if c.link == l {
			candidates = append(candidates, candidate)
		}
	}
	return candidates
}

var errManyCallers = errors.New("too many processes are calling")

// serve takes a call from another process. It is the caller who reports a failure.
func (ls *links) serve(peer *neighbour.Call) {
	if ls.greet(peer) != nil {
		peer.Conn.Close()
	}
}

// greet takes over the call unless it fails.
func (ls *links) greet(peer *neighbour.Call) error {
	defer ls.countGreetings(-1)
	if ls.countGreetings(1) > maxCallers {
		return errManyCallers
	}
	watchStream(peer.Conn)
	ctx, cancel := context.WithTimeout(ls.hub.ctx, ls.hub.quietLimit())
	defer cancel()
	m, err := receiveHello(ctx, peer.Conn)
	if err != nil {
		return err
	}
	var opened credentials
	var resumed resumption
	switch {
	case m.decodes(stepOpen, &opened):
		return ls.accept(peer, opened)
	case m.decodes(stepResume, &resumed):
		return ls.resume(peer, resumed)
	}
	return frame.Errorf("its hello is not valid")
}

func (ls *links) countGreetings(change int) int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.greeting += change
	return ls.greeting
}

func (ls *links) accept(peer *neighbour.Call, c credentials) error {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if len(ls.callers) >= maxCallers {
		return errManyCallers
	}
	if ls.callers[c.Link] != nil {
		return frame.Errorf("it opens a link that exists")
	}
	ls.initLocked()
	l := startLink(ls.hub, peer, false, c)
	ls.callers[c.Link] = l
	ls.open[l] = struct{}{}
	return nil
}

func (ls *links) resume(peer *neighbour.Call, hello resumption) error {
	ls.mu.Lock()
	l := ls.callers[hello.Link]
	ls.mu.Unlock()
	err := errNoSuchLink
	if l != nil {
		err = l.offerRedial(peer, hello)
	}
	if err != nil {
		// A dialer takes a mere hang-up for another cut, and calls again.
		_ = sendHello(peer.Conn, stepUnknown, nil)
	}
	return err
}

// withdraw keeps new joins from a link that has ended.
func (ls *links) withdraw(l *link) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l.dialled {
		maps.DeleteFunc(ls.calls, func(_ neighbour.Found, c *call) bool { return c.link == l })
		maps.DeleteFunc(ls.byPeer, func(_ peerKey, other *link) bool { return other == l })
	}
}

// remove forgets a link that has ended, and has no lanes left.
func (ls *links) remove(l *link) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	delete(ls.open, l)
	if !l.dialled {
		delete(ls.callers, l.credentials.Link)
	}
}
