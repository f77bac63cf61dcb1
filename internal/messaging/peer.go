package messaging

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link"
)

var errPeerClosed = fmt.Errorf("the peer has %w", link.ErrClosed)

// A peer is all that goes on with one rank. Its methods need the courier's
// mutex, unless they say that they take it.
type peer struct {
	c      *Courier
	rank   int
	link   *link.Link // nil for the courier's own rank, whose frames loop back
	looped uint64
	err    error // why nothing more will come
	told   bool  // a receive from Any has returned err

	// Receiving (recv.go).
	inbox  []message
	unpaid int  // the cost of all messages for which no credit has been sent
	owed   int  // the part of that which has been received
	asking bool // the first message is to be asked for

	// Sending (send.go).
	queue     []*Op // sends that have not begun
	offered   []*Op // long ones that have not been asked for
	stream    *Op   // the one that has
	withdrawn []uint64
	credit    int
	lastID    uint64
	sendErr   error // why nothing more can be sent
	sent      bool  // there has been a message
	lost      bool  // sendErr has ended a send

	// Puts and gets (remote.go).
	accesses []*Op // ours, of which the first is under way
	reply    reply // to the peer's

	// Frames on their way out (pump.go).
	head    [maxHead]byte
	frame   link.Outgoing
	stage   []byte
	staged  bool // frame is in stage, and must go before any other
	greeted bool // a frame has been handed to the link, which makes it connect
	leaving bool // a bye is due
	muted   bool // the link takes no more
	piece   int
	writing bool // the writer is running
	later   *time.Timer
	armed   bool
	flushed *Op // done once nothing is left to send

	// Who reads the link (wait.go).
	waiters
	reading bool // somebody does
	used    bool // a caller has, or wanted to, since the server last looked
	taken   int  // frames that callers have read since then
	parked  bool // the server waits for reading to end
	kick    chan struct{}
	recall  link.Recall
}

func (c *Courier) newPeer(rank int) *peer {
	p := &peer{c: c, rank: rank, credit: window, piece: tcpPiece, kick: make(chan struct{}, 1)}
	var err error
	if p.link, err = c.cfg.Link(rank); err != nil {
		p.fail(c.cfg.Blame(rank, err))
	} else if p.link != nil {
		c.workers.Go(p.serve)
	}
	return p
}

// fail ends all that is pending. The whole messages that have come can still be
// received, up to the first gap.
func (p *peer) fail(err error) {
	if p.err != nil {
		return
	}
	p.err, p.asking, p.reply = err, false, reply{}
	p.stopSending(err)
	if len(p.inbox) > 0 && p.inbox[0].taker != nil {
		p.told = p.told || p.inbox[0].taker.peer == nil
		p.c.unpost(p.inbox[0].taker, err)
	}
	if gap := slices.IndexFunc(p.inbox, func(m message) bool { return m.got < m.size }); gap >= 0 {
		p.inbox = slices.Delete(p.inbox, gap, len(p.inbox))
	}
	p.match()
	for _, o := range slices.Clone(p.c.posted) {
		p.c.failIfHopeless(o)
	}
	p.settle()
	syncx.Notify(p.kick)
}

// linkFailed takes an error from the link.
func (p *peer) linkFailed(err error) error {
	if errors.Is(err, link.ErrClosed) {
		err = errPeerClosed
	} else if cause := errors.Unwrap(err); cause != nil {
		err = cause // without the peer's name, which Blame adds
	}
	return p.c.cfg.Blame(p.rank, err)
}

// cut ends the link at once, and does not need the mutex.
func (p *peer) cut() {
	ended, end := context.WithCancel(context.Background())
	end()
	_ = p.link.Close(ended)
}

// close takes the mutex.
func (p *peer) close(ctx context.Context) (err error) {
	c := p.c
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(p.accesses) > 0 {
		c.cancel(p.accesses[0], ErrClosed)
	}
	if p.reading {
		// It may be a caller, whose operation has just ended without a frame.
		p.recall.Interrupt(p.link)
	}
	if p.sent {
		// Without a bye, two ranks that close would wait for each other to receive.
		p.leaving, p.flushed = true, &Op{kind: opFlush, peer: p}
		p.checkFlushed()
		if err := c.wait(ctx, p.flushed); err != nil {
			p.fail(c.cfg.Blame(p.rank, fmt.Errorf("the close was given up: %w", err)))
		}
	}
	switch {
	case p.link == nil:
	case p.err != nil && !errors.Is(p.err, link.ErrClosed):
		p.cut()
		err = p.err
	default:
		c.mu.Unlock()
		if err = p.link.Close(ctx); err != nil {
			err = p.linkFailed(err)
		}
		c.mu.Lock()
	}
	p.fail(ErrClosed)
	if p.lost {
		return fmt.Errorf("not all messages were received: %w", p.sendErr)
	} else if !p.sent {
		return nil
	}
	return err
}

// without is quick for the first of a list, which is the usual one to go.
func without(list []*Op, o *Op) []*Op {
	i := slices.Index(list, o)
	if i < 0 {
		return list
	} else if i > 0 || len(list) < 16 {
		return slices.Delete(list, i, i+1)
	}
	list[0] = nil
	return list[1:]
}
