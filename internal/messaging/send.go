package messaging

import (
	"context"
	"slices"
)

// Send returns once data has been copied.
func (c *Courier) Send(ctx context.Context, to int, tag uint32, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p, err := c.sendNow(to, tag, data)
	if p == nil {
		return err
	}
	return c.run(ctx, p.enqueue(c.newOp(opSend, p, data), tag))
}

// StartSend returns no Op if there is nothing to wait for.
func (c *Courier) StartSend(to int, tag uint32, data []byte) (*Op, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, err := c.sendNow(to, tag, data)
	if p == nil {
		return nil, err
	}
	o := p.enqueue(&Op{kind: opSend, peer: p, buf: data}, tag)
	p.settle()
	return o, nil
}

// sendNow returns the peer if the message has to queue.
func (c *Courier) sendNow(to int, tag uint32, data []byte) (*peer, error) {
	p, err := c.peer(to)
	if err != nil {
		return nil, err
	} else if p.sendErr != nil {
		return nil, p.sendErr
	}
	p.sent = true
	if p.greeted && len(p.queue) == 0 && p.eager(data) && p.affords(data) && p.emitEager(tag, data, false) {
		p.settle()
		return nil, nil
	}
	if p.sendErr != nil {
		return nil, p.sendErr
	}
	return p, nil
}

func (p *peer) enqueue(o *Op, tag uint32) *Op {
	o.message.Tag = tag
	p.queue = append(p.queue, o)
	p.connect()
	p.pump(false)
	return o
}

func (p *peer) eager(data []byte) bool { return len(data) <= min(p.c.cfg.EagerLimit, maxEager) }

func (p *peer) affords(data []byte) bool {
	return p.credit >= overhead+len(data) || !p.eager(data) && p.credit >= overhead
}

func (p *peer) emitEager(tag uint32, data []byte, force bool) bool {
	if !p.emit(kindEager, order.AppendUint32(p.head[:0], tag), data, force) {
		return false
	}
	p.credit -= overhead + len(data)
	return true
}

// emitNext begins the first send of the queue.
func (p *peer) emitNext(force bool) bool {
	o := p.queue[0]
	if p.eager(o.buf) {
		if !p.emitEager(o.message.Tag, o.buf, force) {
			return false
		}
		p.c.finish(o, nil)
	} else {
		if !p.emit(kindOffer, order.AppendUint32(p.fields(p.lastID+1, uint64(len(o.buf))), o.message.Tag), nil, force) {
			return false
		}
		p.lastID++
		o.id, p.credit, p.offered = p.lastID, p.credit-overhead, append(p.offered, o)
	}
	p.queue = without(p.queue, o)
	return true
}

func (p *peer) onAsk(id uint64) error {
	// Otherwise it has been withdrawn meanwhile.
	if i := slices.IndexFunc(p.offered, func(o *Op) bool { return o.id == id }); i >= 0 {
		if p.stream != nil {
			return nonsense("it asks for two messages at once")
		}
		p.stream = p.offered[i]
		p.offered = without(p.offered, p.stream)
		p.choosePiece()
	}
	return nil
}

func (p *peer) emitData(force bool) bool {
	o := p.stream
	piece := p.nextPiece(o.buf[o.moved:])
	if !p.emit(kindData, nil, piece, force) {
		return false
	}
	o.moved += len(piece)
	if o.moved == len(o.buf) {
		p.stream = nil
		p.c.finish(o, nil)
	}
	return true
}

func (p *peer) onCredit(n uint64) error {
	if n > uint64(window-p.credit) {
		return nonsense("credit for %d bytes that were never sent", n)
	}
	p.credit += int(n)
	return nil
}

func (p *peer) cancelSend(o *Op) {
	if o.id == 0 {
		p.queue = without(p.queue, o)
		return
	}
	p.offered = without(p.offered, o)
	if p.stream == o {
		p.stream = nil
	}
	p.withdrawn = append(p.withdrawn, o.id)
}

// stopSending ends all sends, puts and gets, now and in future.
func (p *peer) stopSending(err error) {
	if p.sendErr != nil {
		return
	}
	if p.stream != nil {
		p.offered = append(p.offered, p.stream)
	}
	for _, o := range slices.Concat(p.queue, p.offered, p.accesses) {
		p.lost = p.lost || o.kind == opSend
		p.c.finish(o, err)
	}
	p.sendErr, p.queue, p.offered, p.stream, p.accesses = err, nil, nil, nil, nil
}
