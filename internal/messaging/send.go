package messaging

import (
	"context"
	"slices"
)

// Send returns once data has been copied.
func (e *Endpoint) Send(ctx context.Context, to int, tag uint32, data []byte) error {
	p, err := e.lockPeer(ctx, to)
	if err != nil {
		return err
	}
	defer p.mu.Unlock()
	if p.sendAtOnce(tag, data) {
		return nil
	}
	o := p.newOp(opSend, data)
	p.queueSend(o, tag)
	return p.waitAndRecycle(ctx, o)
}

// StartSend returns no Op if there is nothing to wait for.
func (e *Endpoint) StartSend(to int, tag uint32, data []byte) (*Op, error) {
	p, err := e.lockPeer(context.Background(), to)
	if err != nil {
		return nil, err
	}
	defer p.mu.Unlock()
	if p.sendAtOnce(tag, data) {
		return nil, nil
	}
	o := &Op{kind: opSend, peer: p, buf: data}
	if p.sender.err != nil {
		o.unseen = true
		p.sender.unseen++
	}
	p.queueSend(o, tag)
	p.backgroundWriter.schedule()
	return o, nil
}

// sendAtOnce reports whether the message could be sent without queueing.
func (p *peer) sendAtOnce(tag uint32, data []byte) bool {
	s := &p.sender
	if s.err != nil {
		return false
	}
	s.history = someSent
	mayGo := p.writer.state == writeOpen && len(s.queue) == 0 && s.isEager(data) && s.hasCreditFor(data)
	if !mayGo || !s.writeEager(tag, data) {
		return false
	}
	p.backgroundWriter.schedule()
	return true
}

func (p *peer) queueSend(o *Op, tag uint32) {
	if p.sender.err != nil {
		o.finish(p.sender.err)
		return
	}
	o.message.Tag = tag
	p.sender.queue = append(p.sender.queue, o)
	p.connect()
	p.writeDue()
}

// A sendHistory decides what Close has to wait for, and to report.
type sendHistory uint8

const (
	nothingSent sendHistory = iota
	someSent
	someLost // The peer's end has cut a send short.
)

// A sender sends messages to one peer, in order and within the peer's window. An
// eager message goes from the queue in one frame. A longer one is offered, and is
// streamed in pieces once the peer asks for it.
type sender struct {
	writer     *frameWriter
	eagerLimit int

	queue     []*Op // The sends that have not begun.
	offered   []*Op // The long ones that have not been asked for.
	streaming *Op   // The one that has been asked for.
	credit    int   // The free part of the window.
	history   sendHistory
	err       error // Why nothing more can be sent.

	accepted uint64 // The messages whose sends have succeeded.
	dropped  uint64 // Those of them that the peer has closed without receiving.
	unseen   int    // The sends that were refused without the program's knowing.
}

func (s *sender) isEager(data []byte) bool { return len(data) <= s.eagerLimit }

func (s *sender) hasCreditFor(data []byte) bool {
	if s.isEager(data) {
		return s.credit >= overhead+len(data)
	}
	return s.credit >= overhead
}

func (s *sender) firstIsDue() bool { return len(s.queue) > 0 && s.hasCreditFor(s.queue[0].buf) }

func (s *sender) hasDue() bool { return s.streaming != nil || s.firstIsDue() }

func (s *sender) idle() bool { return len(s.queue) == 0 && len(s.offered) == 0 && s.streaming == nil }

func (s *sender) writeEager(tag uint32, data []byte) bool {
	if !s.writer.write(kindEager, order.AppendUint32(s.writer.fields(), tag), data) {
		return false
	}
	s.credit -= overhead + len(data)
	s.accepted++
	return true
}

// writeFirst begins the first send of the queue.
func (s *sender) writeFirst() bool {
	if !s.firstIsDue() {
		return false
	}
	o := s.queue[0]
	if s.isEager(o.buf) {
		if !s.writeEager(o.message.Tag, o.buf) {
			return false
		}
		o.finish(nil)
	} else {
		head := s.writer.fields(s.writer.lastID+1, uint64(len(o.buf)))
		if !s.writer.write(kindOffer, order.AppendUint32(head, o.message.Tag), nil) {
			return false
		}
		s.writer.lastID++
		o.id = s.writer.lastID
		s.credit -= overhead
		s.offered = append(s.offered, o)
	}
	s.queue = deleteAt(s.queue, 0)
	return true
}

func (s *sender) writeData() bool {
	o := s.streaming
	if o == nil {
		return false
	}
	piece := s.writer.nextPiece(o.buf[o.moved:])
	if !s.writer.write(kindData, nil, piece) {
		return false
	}
	o.moved += len(piece)
	if o.moved == len(o.buf) {
		s.streaming = nil
		s.accepted++
		o.finish(nil)
	}
	return true
}

func (s *sender) onAsk(id uint64) error {
	i := slices.IndexFunc(s.offered, func(o *Op) bool { return o.id == id })
	if i < 0 {
		return nil // The offer has been withdrawn meanwhile.
	}
	if s.streaming != nil {
		return protocolError("it asks for two messages at once")
	}
	s.streaming = s.offered[i]
	s.offered = deleteAt(s.offered, i)
	s.writer.choosePieceSize()
	return nil
}

func (s *sender) onCredit(n uint64) error {
	if n > uint64(window-s.credit) {
		return protocolError("credit for %d bytes that were never sent", n)
	}
	s.credit += int(n)
	return nil
}

func (s *sender) cancel(o *Op, err error) {
	s.queue = without(s.queue, o)
	s.offered = without(s.offered, o)
	if s.streaming == o {
		s.streaming = nil
	}
	o.finish(err)
	if o.id != 0 {
		s.writer.writeOrKeep(kindWithdraw, s.writer.fields(o.id), nil)
	}
}

func (s *sender) fail(err error) {
	s.err = err
	if !s.idle() {
		s.history = someLost
	}
	finishAll(&s.queue, err)
	finishAll(&s.offered, err)
	if s.streaming != nil {
		s.streaming.finish(err)
		s.streaming = nil
	}
}
