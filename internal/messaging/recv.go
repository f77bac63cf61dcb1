package messaging

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/xensock/xensock/internal/link"
)

// A Message describes what was received.
type Message struct {
	From int
	Tag  uint32
	Size int
}

// A message waits in an inbox. Only the first can be in transfer.
type message struct {
	id        uint64 // 0 if it is eager
	size, got int
	// data holds what has come, unless there is a taker, whose buffer does.
	data  []byte
	taker *Op
	tag   uint32
	asked bool
}

// Recv receives the next message of a peer, or of Any.
func (c *Courier) Recv(ctx context.Context, from int, buf []byte) (Message, error) {
	if err := ctx.Err(); err != nil {
		return Message{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var p *peer
	if from != Any || c.closed {
		var err error
		if p, err = c.peer(from); err != nil {
			return Message{}, err
		}
	}
	o := c.newOp(opRecv, p, buf)
	if p != nil {
		p.connect()
	}
	c.posted = append(c.posted, o)
	c.look(o)
	err := c.run(ctx, o)
	return o.message, err
}

// look gives a posted receive what has come already.
func (c *Courier) look(o *Op) {
	if p := o.peer; p != nil {
		p.used = true
		p.match()
	} else {
		for range c.peers {
			c.turn = (c.turn + 1) % len(c.peers)
			p := c.peers[c.turn]
			p.used = true
			p.match()
			if o.done || o.source != nil {
				break
			}
		}
	}
	c.failIfHopeless(o)
}

// failIfHopeless tells a receive from Any of each death once, and of the end of
// the last peer every time.
func (c *Courier) failIfHopeless(o *Op) {
	if o.done || o.source != nil {
		return
	} else if p := o.peer; p != nil {
		if p.err != nil && len(p.inbox) == 0 {
			c.unpost(o, p.err)
		}
		return
	}
	var last error
	ended := 0
	for _, p := range c.peers {
		if p.err == nil || len(p.inbox) > 0 || p.rank == c.cfg.Rank && c.cfg.Size > 1 {
			continue
		}
		if !p.told && p.link != nil && !errors.Is(p.err, link.ErrClosed) {
			p.told = true
			c.unpost(o, p.err)
			return
		}
		last, ended = p.err, ended+1
	}
	if last != nil && ended >= c.cfg.Size-1 {
		c.unpost(o, fmt.Errorf("no peer is left: %w", last))
	}
}

func (c *Courier) unpost(o *Op, err error) {
	c.posted = without(c.posted, o)
	c.finish(o, err)
}

// taker returns the oldest receive that is free to take a message of p.
func (p *peer) taker() *Op {
	for _, o := range p.c.posted {
		if o.source == nil && (o.peer == p || o.peer == nil) {
			return o
		}
	}
	return nil
}

// match hands the inbox's messages to the receives that wait.
func (p *peer) match() {
	for len(p.inbox) > 0 && p.inbox[0].taker == nil {
		m, o := &p.inbox[0], p.taker()
		if o == nil {
			return
		}
		o.message = Message{p.rank, m.tag, m.size}
		if m.size > len(o.buf) {
			p.c.unpost(o, fmt.Errorf("%w: the next message from rank %d has %d bytes, and the buffer %d; receive it into a longer one", io.ErrShortBuffer, p.rank, m.size, len(o.buf)))
			continue
		}
		copy(o.buf, m.data)
		if m.got == m.size {
			p.c.unpost(o, nil)
			p.drop(0)
		} else {
			m.data, m.taker, o.source = nil, o, p
			p.asking, m.asked = p.asking || !m.asked, true
		}
		p.settle()
	}
}

func (p *peer) drop(i int) {
	p.owed += overhead
	if p.inbox[i].id == 0 {
		p.owed += p.inbox[i].size
	}
	if i > 0 || len(p.inbox) < 16 {
		p.inbox = slices.Delete(p.inbox, i, i+1)
	} else {
		p.inbox[0], p.inbox = message{}, p.inbox[1:]
	}
	p.asking = p.asking && i > 0
}

func (p *peer) charge(length int) error {
	p.unpaid += overhead + length
	if p.unpaid > window {
		return nonsense("it sent more than its window of %d bytes", window)
	}
	return nil
}

func (p *peer) onEager(tag uint32, body []byte) error {
	if err := p.charge(len(body)); err != nil {
		return err
	}
	if o := p.taker(); o != nil && len(p.inbox) == 0 && len(body) <= len(o.buf) {
		o.message = Message{p.rank, tag, copy(o.buf, body)}
		p.owed += overhead + len(body)
		p.c.unpost(o, nil)
		return nil
	}
	p.inbox = append(p.inbox, message{tag: tag, size: len(body), got: len(body), data: bytes.Clone(body)})
	p.match()
	return nil
}

func (p *peer) onOffer(id, size uint64, tag uint32) error {
	if id == 0 || size == 0 || size > math.MaxInt {
		return nonsense("it offers %d bytes as message %d", size, id)
	} else if err := p.charge(0); err != nil {
		return err
	}
	p.inbox = append(p.inbox, message{id: id, tag: tag, size: int(size)})
	p.match()
	return nil
}

func (p *peer) onData(piece []byte) error {
	if len(p.inbox) == 0 || !p.inbox[0].asked || len(piece) > p.inbox[0].size-p.inbox[0].got {
		return nonsense("%d bytes that were not asked for", len(piece))
	}
	m := &p.inbox[0]
	if m.taker == nil {
		if m.data == nil {
			m.data = make([]byte, 0, m.size)
		}
		m.data, m.got = append(m.data, piece...), m.got+len(piece)
	} else if m.got += copy(m.taker.buf[m.got:], piece); m.got == m.size {
		p.c.unpost(m.taker, nil)
		p.drop(0)
		p.match()
	}
	return nil
}

func (p *peer) onWithdraw(id uint64) error {
	i := slices.IndexFunc(p.inbox, func(m message) bool { return m.id == id && m.got < m.size })
	if i < 0 {
		return nonsense("it withdraws message %d, which is not on offer", id)
	}
	o := p.inbox[i].taker
	p.drop(i)
	if o != nil {
		o.source, o.message = nil, Message{}
		p.c.look(o)
	}
	p.match()
	return nil
}

// cancelRecv keeps a message that is half received for the next receive.
func (c *Courier) cancelRecv(o *Op, err error) {
	p, buf := o.source, o.buf
	o.message = Message{}
	c.unpost(o, err)
	if p == nil {
		return
	}
	m := &p.inbox[0]
	m.taker = nil
	if m.got > 0 {
		m.data = append(make([]byte, 0, m.size), buf[:m.got]...)
	}
	if p.asking {
		p.asking, m.asked = false, false
	}
	p.match()
}
