package messaging

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/xensock/xensock/internal/link"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
	"github.com/xensock/xensock/ringbuf"
)

// Between the peer's frames, these kinds stand for what the rank itself does.
const doRecv, doCancel ringbuf.Tag = 0x80, 0x81

// step is a kind, a length and a frame.
func step(kind ringbuf.Tag, extra int, fields ...uint64) []byte {
	frame := append(Must(binary.Append(nil, order, fields)), make([]byte, extra)...)
	return append([]byte{byte(kind), byte(len(frame))}, frame...)
}

func FuzzFrames(f *testing.F) {
	const size = 100
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		c := New(Config{Size: 2, Link: func(int) (*link.Link, error) { return nil, nil }, Blame: func(_ int, err error) error { return err }})
		p := Must(c.peer(1))
		p.muted, p.credit = true, window-overhead

		// Each buffer has as much again behind it, which must stay as it is.
		guard := bytes.Repeat([]byte{0xa5}, size)
		var buffers [][]byte
		buffer := func() []byte {
			buffers = append(buffers, slices.Repeat(guard, 2))
			return buffers[len(buffers)-1][:size]
		}
		c.buffers[Key{1}] = buffer()
		ops := []*Op{{kind: opSend, peer: p, buf: buffer(), id: 1}, {kind: opGet, peer: p, buf: buffer(), id: 2}}
		p.offered, p.accesses = []*Op{ops[0]}, []*Op{ops[1]}

		var err error
		for err == nil && len(input) >= 2 && len(input) >= 2+int(input[1]) {
			kind, frame := ringbuf.Tag(input[0]), input[2:][:input[1]]
			switch input = input[2+len(frame):]; {
			case kind == doRecv:
				o := c.newOp(opRecv, p, buffer())
				ops, c.posted = append(ops, o), append(c.posted, o)
				c.look(o)
			case kind == doCancel && len(c.posted) > 0:
				c.cancel(c.posted[0], context.Canceled)
			default:
				err = p.take(link.Incoming{Tag: kind, Payload: frame})
			}
			if p.reply.due {
				p.emitReply(false)
			}
			if err != nil && !errors.Is(err, link.ErrProtocol) || p.credit > window || p.owed > p.unpaid {
				t.Fatalf("a credit of %d, %d of %d owed, and %v", p.credit, p.owed, p.unpaid, err)
			}
		}
		p.fail(link.ErrPeerLost)
		for i, o := range ops {
			if !o.done || o.err == nil && o.message.Size > size {
				t.Errorf("operation %d is left as %+v", i, o)
			}
		}
		for i, b := range buffers {
			if !bytes.Equal(b[size:], guard) {
				t.Errorf("buffer %d was overrun", i)
			}
		}
	},
		slices.Concat(step(kindEager, 4+10), step(doRecv, 0), step(doRecv, 0), step(kindEager, 4+size), step(kindCredit, 0, overhead), step(kindAsk, 0, 1), step(kindBye, 0)),
		slices.Concat(step(kindOffer, 4, 1, 30), step(doRecv, 0), step(kindData, 10), step(doCancel, 0), step(kindData, 10), step(doRecv, 0), step(kindData, 10)),
		slices.Concat(step(doRecv, 0), step(kindOffer, 4, 1, 30), step(kindOffer, 4, 2, 5), step(kindData, 10), step(kindWithdraw, 0, 1), step(kindData, 5)),
		slices.Concat(step(kindPut, 8, 9, size-16, 16, 1, 0), step(kindPut, 8, 9, size-8, 8, 1, 0), step(kindGet, 0, 10, size-8, 8, 1, 0)),
		slices.Concat(step(kindGot, size/2, 2), step(kindGot, size/2, 2), step(kindDone, 0, 2, 0, 0)))
}
