package messaging

import (
	"context"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link"
)

type opKind uint8

const (
	opSend opKind = iota
	opRecv
	opPut
	opGet
	opFlush
)

// An Op is an operation that could not be completed at once.
type Op struct {
	kind opKind
	peer *peer // nil in a receive from Any
	buf  []byte
	id   uint64 // 0 until the peer has heard of it
	// moved counts the bytes of buf that have been sent, put or got.
	moved   int
	message Message
	source  *peer // whose long message a receive is taking
	key     Key
	offset  uint64

	done     bool
	err      error
	sleepers int
	wake     chan struct{}
}

// waiters are the callers that wait for one peer, or for Any.
type waiters struct {
	asleep   int  // operations for which the servers must read
	spinning bool // one caller is making progress by itself, with the spinner
	spinner  link.Spinner
}

func (c *Courier) waitersFor(o *Op) *waiters {
	if o.peer == nil {
		return &c.anyone
	}
	return &o.peer.waiters
}

func (c *Courier) finish(o *Op, err error) {
	o.done, o.err, o.buf, o.source = true, err, nil, nil
	if o.sleepers > 0 {
		c.waitersFor(o).asleep--
		syncx.Notify(o.wake)
	}
}

// newOp is for operations that end within one call, which then calls run.
func (c *Courier) newOp(kind opKind, p *peer, buf []byte) *Op {
	n := len(c.spare)
	if n == 0 {
		return &Op{kind: kind, peer: p, buf: buf}
	}
	o := c.spare[n-1]
	c.spare = c.spare[:n-1]
	*o = Op{kind: kind, peer: p, buf: buf, wake: o.wake}
	return o
}

// run leaves o readable for as long as the mutex is held.
func (c *Courier) run(ctx context.Context, o *Op) error {
	err := c.wait(ctx, o)
	c.spare = append(c.spare, o)
	return err
}

// Wait waits for an operation of StartSend, and cancels it if ctx ends.
func (c *Courier) Wait(ctx context.Context, o *Op) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wait(ctx, o)
}

func (c *Courier) cancel(o *Op, err error) {
	switch p := o.peer; o.kind {
	case opSend:
		p.cancelSend(o)
	case opRecv:
		c.cancelRecv(o, err)
		return
	case opPut, opGet:
		// The peer's answers to it will bear an id that is no longer awaited.
		p.accesses = without(p.accesses, o)
	}
	c.finish(o, err)
}
