package messaging

import (
	"encoding/binary"
	"fmt"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/ringbuf"
)

// Version numbers the frames. Two ranks must use the same one.
const Version = 1

// A frame is one message of a link, whose tag is the kind. It starts with the
// little-endian fields given here, of 8 bytes unless they say otherwise.
const (
	kindEager    ringbuf.Tag = iota + 1 // tag (4); then a whole message
	kindOffer                           // id, size, tag (4): a long message is ready
	kindAsk                             // id: so is its receiver
	kindData                            // the next piece of the message asked for
	kindWithdraw                        // id: the rest of that message will not come
	kindCredit                          // so much of the window is free again
	kindBye                             // the sender will receive no more
	kindPut                             // id, offset, bytes left, key (16); then a piece
	kindGet                             // id, offset, size, key (16)
	kindGot                             // id; then a piece
	kindDone                            // id, outcome, the buffer's length
)

const maxHead = 40

var headSize = [...]int{
	kindEager: 4, kindOffer: 20, kindAsk: 8, kindData: 0, kindWithdraw: 8, kindCredit: 8, kindBye: 0,
	kindPut: maxHead, kindGet: maxHead, kindGot: 8, kindDone: 24,
}

// The messages that a rank has not received yet may cost this much for each
// peer: each its overhead, and an eager one its length as well.
const (
	window   = 1 << 20
	overhead = 128
	// maxEager always fits once the receiver has caught up, as that returns
	// credit whenever it owes a quarter of the window.
	maxEager = window / 4
)

var order = binary.LittleEndian

func field(head []byte, i int) uint64 { return order.Uint64(head[8*i:]) }

// fields starts the head of the next frame.
func (p *peer) fields(values ...uint64) []byte {
	head := p.head[:0]
	for _, v := range values {
		head = order.AppendUint64(head, v)
	}
	return head
}

func nonsense(format string, args ...any) error {
	return fmt.Errorf("%w: %s", link.ErrProtocol, fmt.Sprintf(format, args...))
}

// take handles a frame that may lie in the ring, where the peer can still change it.
func (p *peer) take(m link.Incoming) error {
	if m.Tag == 0 || int(m.Tag) >= len(headSize) || len(m.Payload) < headSize[m.Tag] {
		return nonsense("a frame of kind %d with %d bytes", m.Tag, len(m.Payload))
	}
	var head [maxHead]byte
	n := copy(head[:headSize[m.Tag]], m.Payload)
	return p.handle(m.Tag, head[:n], m.Payload[n:])
}

// handle never sends: it only leaves things for pump to do.
func (p *peer) handle(kind ringbuf.Tag, head, body []byte) error {
	switch kind {
	case kindEager:
		return p.onEager(order.Uint32(head), body)
	case kindOffer:
		return p.onOffer(field(head, 0), field(head, 1), order.Uint32(head[16:]))
	case kindAsk:
		return p.onAsk(field(head, 0))
	case kindData:
		return p.onData(body)
	case kindWithdraw:
		return p.onWithdraw(field(head, 0))
	case kindCredit:
		return p.onCredit(field(head, 0))
	case kindBye:
		p.stopSending(p.c.cfg.Blame(p.rank, errPeerClosed))
	case kindPut:
		return p.onPut(parseAccess(head), body)
	case kindGet:
		p.onGet(parseAccess(head))
	case kindGot:
		return p.onGot(field(head, 0), body)
	case kindDone:
		return p.onDone(field(head, 0), outcome(field(head, 1)), field(head, 2))
	}
	return nil
}
