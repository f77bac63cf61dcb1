package messaging

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/wait"
)

// Any stands for whichever peer has a message.
const Any = -1

// errSearchAgain ends a receive from Any whose message will not come after all.
var errSearchAgain = errors.New("the message was withdrawn")

// An anySource is what the receives from Any share.
type anySource struct {
	next     atomic.Uint32 // The peer at which the next scan starts, so that none starves.
	sleepers atomic.Int32
	wake     chan struct{} // It wakes one sleeper, who wakes the next when it leaves.

	spinning sync.Mutex // It guards spinner, and is only ever tried.
	spinner  wait.Spinner
}

// notify is called when a message is left waiting, or a peer or the endpoint ends.
func (a *anySource) notify() {
	if a.sleepers.Load() > 0 {
		syncx.Notify(a.wake)
	}
}

// recvAny finds a peer that has a message, and then is an ordinary receive from it.
func (e *Endpoint) recvAny(ctx context.Context, buf []byte) (Message, error) {
	for {
		s := search{endpoint: e, buf: buf}
		s.run(ctx)
		if s.err != nil {
			return Message{}, s.err
		}
		p := s.match.peer
		err := p.waitAndRecycle(ctx, s.match)
		message := s.match.message
		p.mu.Unlock()
		if !errors.Is(err, errSearchAgain) {
			return message, err
		}
	}
}

// A search visits the peers for one receive from Any. It belongs to the caller.
type search struct {
	endpoint *Endpoint
	buf      []byte
	woken    bool

	// The search ends by setting one of these. It leaves the peer of a match locked.
	match *Op
	err   error
}

func (s *search) run(ctx context.Context) {
	for s.match == nil && s.err == nil {
		s.err = ctx.Err()
		if s.err == nil && !s.scan() && !s.spin() {
			s.sleep(ctx)
		}
	}
	if s.woken {
		s.endpoint.anySource.notify()
	}
}

func (s *search) spin() bool {
	a := &s.endpoint.anySource
	if !a.spinning.TryLock() {
		return false
	}
	defer a.spinning.Unlock()
	return a.spinner.Spin(s.scan)
}

// sleep scans once more after it has asked for a wake-up, so that it misses nothing.
func (s *search) sleep(ctx context.Context) {
	a := &s.endpoint.anySource
	a.sleepers.Add(1)
	defer a.sleepers.Add(-1)
	if s.scan() {
		return
	}
	s.endpoint.lookout.ask()
	select {
	case <-a.wake:
		s.woken = true
	case <-ctx.Done():
	}
}

// scan visits each peer once, and reports whether it made progress or ended the search.
func (s *search) scan() (progress bool) {
	e := s.endpoint
	// The list only grows, so it covers an index that was loaded before it.
	next := e.anySource.next.Load()
	peers := *e.inUse.Load()
	// This is loaded after the list, so it counts no rank that the list has.
	absent := e.absence.Load()
	exhausted, lastErr := absent.ranks, absent.lastErr
	for range peers {
		p := peers[next]
		next = (next + 1) % uint32(len(peers))
		p.mu.Lock()
		switch {
		case e.closed.Load():
		case !p.exhausted():
			progress = s.visit(p) || progress
		case p.link != nil && !p.deathReported && !errors.Is(p.err, link.ErrClosed):
			p.deathReported = true
			s.err = p.err
			p.mu.Unlock()
			return true
		case p.rank != e.cfg.Rank || e.cfg.Size == 1:
			exhausted++
			lastErr = p.err
		}
		if s.match != nil {
			if len(peers) > 1 {
				e.anySource.next.Store(next)
			}
			return true
		}
		p.mu.Unlock()
	}
	if e.closed.Load() {
		s.err = ErrClosed
	} else if !progress && lastErr != nil && exhausted >= e.cfg.Size-1 {
		s.err = fmt.Errorf("no peer is left: %w", lastErr)
	}
	return progress || s.err != nil
}

// visit posts a receive for the length of one poll, so that a message can go straight
// from the link into the buffer. A receive that names the peer is served first.
func (s *search) visit(p *peer) bool {
	if s.endpoint.anySource.sleepers.Load() > 0 {
		p.backgroundReader.notify()
	}
	if len(p.receiver.posted) > 0 {
		return false
	}
	o := p.newOp(opRecvAny, s.buf)
	p.receiver.post(o)
	progress := p.poll(o)
	if o.done || p.receiver.isFilling(o) {
		s.match = o
		return true
	}
	p.receiver.finishFirst(nil)
	p.recycle(o)
	p.leave()
	return progress
}
