package messaging

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
)

// A Message describes what was received.
type Message struct {
	From int
	Tag  uint32
	Size int
}

// Recv receives the next message of a peer, or of Any.
func (e *Endpoint) Recv(ctx context.Context, from int, buf []byte) (Message, error) {
	if from == Any {
		return e.recvAny(ctx, buf)
	}
	p, err := e.lockPeer(ctx, from)
	if err != nil {
		return Message{}, err
	}
	defer p.mu.Unlock()
	if p.exhausted() {
		return Message{}, p.err
	}
	p.connect()
	p.backgroundReader.noteCaller(0)
	o := p.newOp(opRecv, buf)
	p.receiver.post(o)
	err = p.waitAndRecycle(ctx, o)
	return o.message, err
}

// exhausted reports whether the peer has ended, and its last message has been received.
func (p *peer) exhausted() bool { return p.err != nil && len(p.receiver.inbox) == 0 }

// An arrival is a message, or the offer of one, that has not been received yet.
type arrival struct {
	id        uint64 // It is 0 for an eager message.
	tag       uint32
	size, got int
	data      []byte // What has come so far, unless a receive's buffer has it.
}

// An askState says whether the first arrival, if it is an offer, has been asked for.
type askState uint8

const (
	notAsked askState = iota
	askDue
	asked
)

// A receiver matches one peer's messages with the receives that wait for them, in
// order, and returns credit. If neither inbox nor posted is empty, the first arrival
// is a long message that is being streamed into the first receive's buffer.
type receiver struct {
	writer    *frameWriter
	rank      int
	anySource *anySource

	inbox  []arrival
	posted []*Op
	ask    askState
	unpaid int // The cost of all the messages for which no credit has been sent.
	owed   int // The part of that cost whose messages have been received.

	received uint64 // The messages that the program has been given.
}

func (r *receiver) post(o *Op) {
	r.posted = append(r.posted, o)
	r.match()
}

// isFilling reports whether a long message is being streamed into o's buffer.
func (r *receiver) isFilling(o *Op) bool {
	return len(r.inbox) > 0 && len(r.posted) > 0 && r.posted[0] == o
}

func (r *receiver) finishFirst(err error) {
	r.posted[0].finish(err)
	r.posted = deleteAt(r.posted, 0)
}

// match must follow every change to the front of inbox or posted.
func (r *receiver) match() {
	for len(r.inbox) > 0 {
		if len(r.posted) == 0 {
			r.anySource.notify()
			return
		}
		a := &r.inbox[0]
		o := r.posted[0]
		o.message = Message{r.rank, a.tag, a.size}
		if a.size > len(o.buf) {
			r.finishFirst(fmt.Errorf("%w: the next message from rank %d has %d bytes, and the buffer %d; receive it into a longer one",
				io.ErrShortBuffer, r.rank, a.size, len(o.buf)))
			continue
		}
		copy(o.buf, a.data)
		a.data = nil
		if a.got < a.size {
			if r.ask == notAsked {
				r.ask = askDue
			}
			return
		}
		r.received++
		r.finishFirst(nil)
		r.discard(0)
	}
}

// discard takes an arrival out of the inbox, and owes the peer its cost.
func (r *receiver) discard(i int) {
	r.owed += overhead
	if r.inbox[i].id == 0 {
		r.owed += r.inbox[i].size
	}
	r.inbox = deleteAt(r.inbox, i)
	if i == 0 {
		r.ask = notAsked
	}
}

func (r *receiver) charge(length int) error {
	r.unpaid += overhead + length
	if r.unpaid > window {
		return protocolError("it sent more than its window of %d bytes", window)
	}
	return nil
}

func (r *receiver) hasDue() bool { return r.owed >= creditBatch || r.ask == askDue }

func (r *receiver) writeCredit() bool {
	if r.owed < creditBatch || !r.writer.write(kindCredit, r.writer.fields(uint64(r.owed)), nil) {
		return false
	}
	r.unpaid -= r.owed
	r.owed = 0
	return true
}

func (r *receiver) writeAsk() bool {
	if r.ask != askDue || !r.writer.write(kindAsk, r.writer.fields(r.inbox[0].id), nil) {
		return false
	}
	r.ask = asked
	return true
}

func (r *receiver) onEager(tag uint32, body []byte) error {
	if err := r.charge(len(body)); err != nil {
		return err
	}
	if len(r.inbox) == 0 && len(r.posted) > 0 && len(body) <= len(r.posted[0].buf) {
		o := r.posted[0]
		copy(o.buf, body)
		o.message = Message{r.rank, tag, len(body)}
		r.owed += overhead + len(body)
		r.received++
		r.finishFirst(nil)
		return nil
	}
	r.inbox = append(r.inbox, arrival{tag: tag, size: len(body), got: len(body), data: bytes.Clone(body)})
	r.match()
	return nil
}

func (r *receiver) onOffer(id, size uint64, tag uint32) error {
	if id == 0 || size == 0 || size > math.MaxInt {
		return protocolError("it offers %d bytes as message %d", size, id)
	}
	if err := r.charge(0); err != nil {
		return err
	}
	r.inbox = append(r.inbox, arrival{id: id, tag: tag, size: int(size)})
	r.match()
	return nil
}

func (r *receiver) onData(piece []byte) error {
	if r.ask == notAsked || len(piece) > r.inbox[0].size-r.inbox[0].got {
		return protocolError("%d bytes that were not asked for", len(piece))
	}
	a := &r.inbox[0]
	if len(r.posted) > 0 {
		copy(r.posted[0].buf[a.got:], piece)
	} else {
		// The receive that asked for the message has been cancelled.
		a.data = slices.Grow(a.data, a.size-a.got)
		a.data = append(a.data, piece...)
	}
	a.got += len(piece)
	r.match()
	return nil
}

func (r *receiver) onWithdraw(id uint64) error {
	i := slices.IndexFunc(r.inbox, func(a arrival) bool { return a.id == id && a.got < a.size })
	if i < 0 {
		return protocolError("it withdraws message %d, which is not on offer", id)
	}
	r.discard(i)
	if i == 0 && len(r.posted) > 0 {
		r.posted[0].message = Message{}
		if r.posted[0].kind == opRecvAny {
			r.finishFirst(errSearchAgain)
		}
	}
	r.match()
	return nil
}

// cancel keeps the part of a message that o has received for the next receive.
func (r *receiver) cancel(o *Op, err error) {
	if r.isFilling(o) {
		r.inbox[0].data = bytes.Clone(o.buf[:r.inbox[0].got])
		if r.ask == askDue {
			r.ask = notAsked
		}
	}
	o.message = Message{}
	o.finish(err)
	r.posted = without(r.posted, o)
	r.match()
}

// fail ends the receives, and keeps the whole messages up to the first gap.
func (r *receiver) fail(err error) {
	gap := slices.IndexFunc(r.inbox, func(a arrival) bool { return a.got < a.size })
	if gap >= 0 {
		r.inbox = slices.Delete(r.inbox, gap, len(r.inbox))
	}
	r.ask = notAsked
	if len(r.posted) > 0 && r.posted[0].kind == opRecvAny {
		r.finishFirst(errSearchAgain)
	}
	finishAll(&r.posted, err)
	r.anySource.notify()
}
