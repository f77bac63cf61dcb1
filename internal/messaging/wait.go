package messaging

import (
	"context"
	"errors"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link"
)

// A caller that waits does the work itself, as far as it can. Each peer also has
// a goroutine, its server, which reads the link when no caller does. A server
// that sleeps on a ring costs the peer a system call for each frame, so it stands
// by while callers come and go.
const (
	standBy = 4 * time.Millisecond
	// Callers that read fewer frames than this in that time are overtaken, so
	// that a put or get does not wait behind their messages.
	brisk = 64
)

func (c *Courier) wait(ctx context.Context, o *Op) error {
	for !o.done {
		if err := ctx.Err(); err != nil {
			c.cancel(o, err)
		} else if p := o.peer; p != nil && p.answers(o) {
			p.read(ctx, true)
			p.used, p.taken = true, p.taken+1
		} else if !c.step(o) && !c.spin(o) {
			c.sleep(ctx, o)
		}
	}
	c.each(o, func(p *peer) {
		p.pump(false)
		if p.asleep+c.anyone.asleep > 0 {
			p.startWriter()
		}
		p.settle()
	})
	return o.err
}

// each visits the peers that o waits for.
func (c *Courier) each(o *Op, visit func(*peer)) {
	if o.peer != nil {
		visit(o.peer)
		return
	}
	for _, p := range c.peers {
		visit(p)
	}
}

// answers reports whether o's caller may sleep on the link: nobody else does,
// nothing is to be sent, and only a frame can complete o.
func (p *peer) answers(o *Op) bool {
	if p.reading || p.link == nil || p.err != nil || p.pending() {
		return false
	}
	switch o.kind {
	case opRecv:
		for _, other := range p.c.posted {
			if other.peer == p || other.peer == nil {
				return other == o
			}
		}
	case opPut, opGet:
		return p.accesses[0] == o
	}
	return false
}

// read handles one frame, and reports whether there was one, or an end.
func (p *peer) read(ctx context.Context, wait bool) bool {
	if p.reading || p.link == nil || p.err != nil {
		return false
	}
	var m link.Incoming
	var err error
	if wait {
		p.reading = true
		p.c.mu.Unlock()
		m, err = p.recall.Recv(ctx, p.link)
		p.c.mu.Lock()
		p.reading = false
		if p.parked {
			p.parked = false
			syncx.Notify(p.kick)
		}
	} else {
		m, err = p.link.TryRecv()
	}
	if err == nil {
		if p.err == nil {
			err = p.take(m)
		}
		p.link.Release()
		if err != nil {
			p.cut()
			p.fail(p.c.cfg.Blame(p.rank, err))
		}
		p.checkFlushed()
		return true
	}
	if errors.Is(err, link.ErrNotReady) || wait && ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return false
	}
	p.fail(p.linkFailed(err))
	return true
}

// step does what can be done for o without waiting.
func (c *Courier) step(o *Op) (moved bool) {
	moved = c.poll(o)
	if moved && !o.done {
		c.breathe()
	}
	return moved
}

// breathe lets other goroutines in.
func (c *Courier) breathe() {
	c.mu.Unlock()
	c.mu.Lock()
}

func (c *Courier) poll(o *Op) (moved bool) {
	c.each(o, func(p *peer) {
		p.used = true
		moved = p.pump(false) || moved
		if !o.done && p.read(c.stopped, false) {
			p.taken, moved = p.taken+1, true
		}
	})
	return moved || o.done
}

// spin polls briefly, unless another caller is doing so, and reports whether
// anything has moved.
func (c *Courier) spin(o *Op) bool {
	w := c.waitersFor(o)
	if w.spinning {
		return false
	}
	w.spinning = true
	c.mu.Unlock()
	moved := w.spinner.Spin(func() bool {
		if !c.mu.TryLock() {
			return false
		}
		defer c.mu.Unlock()
		return c.poll(o)
	})
	c.mu.Lock()
	w.spinning = false
	return moved || o.done
}

// sleep leaves o to the servers and writers.
func (c *Courier) sleep(ctx context.Context, o *Op) {
	if o.wake == nil {
		o.wake = make(chan struct{}, 1)
	}
	o.sleepers++
	if o.sleepers == 1 {
		c.waitersFor(o).asleep++
	}
	c.each(o, func(p *peer) {
		p.startWriter()
		syncx.Notify(p.kick)
	})
	c.mu.Unlock()
	select {
	case <-o.wake:
	case <-ctx.Done():
	}
	c.mu.Lock()
	o.sleepers--
	if o.sleepers > 0 && o.done {
		syncx.Notify(o.wake)
	} else if o.sleepers == 0 && !o.done {
		c.waitersFor(o).asleep--
	}
}

// serve is the server. It takes the mutex.
func (p *peer) serve() {
	c := p.c
	timer := time.NewTimer(standBy)
	defer timer.Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	for p.err == nil {
		switch {
		case p.used && p.asleep+c.anyone.asleep == 0:
			p.used, p.taken = false, 0
			timer.Reset(standBy)
			p.pause(timer.C)
			for n := 0; p.used && p.taken < brisk && n < window/overhead && p.read(c.stopped, false); n++ {
				c.breathe()
			}
		case p.reading:
			p.parked = true
			p.pause(nil)
		default:
			p.read(c.stopped, true)
		}
		p.pump(false)
		p.startWriter()
	}
}

func (p *peer) pause(timeout <-chan time.Time) {
	// An old kick would end a stand-by, and keep the callers from ever reading.
	select {
	case <-p.kick:
	default:
	}
	p.c.mu.Unlock()
	defer p.c.mu.Lock()
	select {
	case <-p.kick:
	case <-timeout:
	}
}
