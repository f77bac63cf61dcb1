package messaging

import (
	"encoding/binary"
	"fmt"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/ringbuf"
)

// Version numbers the frames. Two ranks must use the same one.
const Version = 1

// A frame is one message of a link, whose tag is the frame's kind. Its head has the
// little-endian fields given here, each of 8 bytes unless a size follows its name.
const (
	kindEager    ringbuf.Tag = iota + 1 // tag (4). A whole message follows.
	kindOffer                           // id, size, tag (4). A long message is ready to be sent.
	kindAsk                             // id. A receive is ready for that message.
	kindData                            // The next piece of the message that was asked for follows.
	kindWithdraw                        // id. The rest of that message will not come.
	kindCredit                          // bytes. So much of the window is free again.
	kindBye                             // The frame's sender will receive no more messages. How many it has received may follow.
	kindPut                             // id, offset, bytes left, key (16). A piece follows.
	kindGet                             // id, offset, size, key (16).
	kindGot                             // id. A piece of that get follows.
	kindDone                            // id, outcome, the buffer's length. A put or get has ended.
)

const maxHead = 40

var headSize = [...]int{
	kindEager: 4, kindOffer: 20, kindAsk: 8, kindData: 0, kindWithdraw: 8, kindCredit: 8, kindBye: 0,
	kindPut: maxHead, kindGet: maxHead, kindGot: 8, kindDone: 24,
}

// The window bounds the cost of the messages from one peer that a rank has not
// received yet. Each costs the overhead, and an eager one its length as well.
const (
	window   = 1 << 20
	overhead = 128
	// A receiver returns credit whenever it owes this much, so an eager message
	// that is no longer always fits once the receiver has caught up.
	creditBatch = window / 4
)

var order = binary.LittleEndian

func field(head []byte, i int) uint64 { return order.Uint64(head[8*i:]) }

func protocolError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", link.ErrProtocol, fmt.Sprintf(format, args...))
}

// handleIncoming copies a frame's head before it is parsed, because the frame may
// lie in the ring, where the peer can still change it.
func (p *peer) handleIncoming(m link.Incoming) error {
	if m.Tag == 0 || int(m.Tag) >= len(headSize) || len(m.Payload) < headSize[m.Tag] {
		return protocolError("a frame of kind %d with %d bytes", m.Tag, len(m.Payload))
	}
	var head [maxHead]byte
	n := copy(head[:headSize[m.Tag]], m.Payload)
	return p.handle(m.Tag, head[:n], m.Payload[n:])
}

// handle gives a frame to the part of the peer that it is for. No part sends from
// here. It only notes what has become due, and writeDue sends that.
func (p *peer) handle(kind ringbuf.Tag, head, body []byte) error {
	switch kind {
	case kindEager:
		return p.receiver.onEager(order.Uint32(head), body)
	case kindOffer:
		return p.receiver.onOffer(field(head, 0), field(head, 1), order.Uint32(head[16:]))
	case kindData:
		return p.receiver.onData(body)
	case kindWithdraw:
		return p.receiver.onWithdraw(field(head, 0))
	case kindAsk:
		return p.sender.onAsk(field(head, 0))
	case kindCredit:
		return p.sender.onCredit(field(head, 0))
	case kindBye:
		return p.onBye(body)
	case kindPut:
		return p.target.onPut(parseAccess(head), body)
	case kindGet:
		p.target.onGet(parseAccess(head))
	case kindGot:
		return p.origin.onGot(field(head, 0), body)
	case kindDone:
		return p.origin.onDone(field(head, 0), outcome(field(head, 1)), field(head, 2))
	}
	return nil
}
