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
		e := New(Config{Size: 2, Link: func(int) (*link.Link, error) { return nil, nil }, PeerError: func(_ int, err error) error { return err }})
		defer e.stop()
		p := Must(e.lockPeer(t.Context(), 1))
		defer p.mu.Unlock()
		s, r := &p.sender, &p.receiver
		s.credit = window - overhead

		// Each buffer has as much again behind it, which must stay as it is.
		guard := bytes.Repeat([]byte{0xa5}, size)
		var buffers [][]byte
		buffer := func() []byte {
			buffers = append(buffers, slices.Repeat(guard, 2))
			return buffers[len(buffers)-1][:size]
		}
		e.registry.buffers[Key{1}] = buffer()
		ops := []*Op{{kind: opSend, peer: p, buf: buffer(), id: 1}, {kind: opGet, peer: p, buf: buffer(), id: 2}}
		s.offered, p.origin.queue = []*Op{ops[0]}, []*Op{ops[1]}

		var err error
		for err == nil && len(input) >= 2 && len(input) >= 2+int(input[1]) {
			kind, frame := ringbuf.Tag(input[0]), input[2:][:input[1]]
			switch input = input[2+len(frame):]; {
			case kind == doRecv:
				o := p.newOp(opRecv, buffer())
				ops = append(ops, o)
				r.post(o)
			case kind == doCancel && len(r.posted) > 0:
				p.cancel(r.posted[0], context.Canceled)
			default:
				err = p.handleIncoming(link.Incoming{Tag: kind, Payload: frame})
			}
			p.target.writeReply()
			if err != nil && !errors.Is(err, link.ErrProtocol) || s.credit > window || r.owed > r.unpaid {
				t.Fatalf("a credit of %d, %d of %d owed, and %v", s.credit, r.owed, r.unpaid, err)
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
		slices.Concat(step(kindEager, 4+10), step(doRecv, 0), step(doRecv, 0), step(kindEager, 4+size), step(kindCredit, 0, overhead), step(kindAsk, 0, 1), step(kindBye, 0), step(kindBye, 0, 0)),
		slices.Concat(step(kindOffer, 4, 1, 30), step(doRecv, 0), step(kindData, 10), step(doCancel, 0), step(kindData, 10), step(doRecv, 0), step(kindData, 10)),
		slices.Concat(step(doRecv, 0), step(kindOffer, 4, 1, 30), step(kindOffer, 4, 2, 5), step(kindData, 10), step(kindWithdraw, 0, 1), step(kindData, 5)),
		slices.Concat(step(kindPut, 8, 9, size-16, 16, 1, 0), step(kindPut, 8, 9, size-8, 8, 1, 0), step(kindGet, 0, 10, size-8, 8, 1, 0)),
		slices.Concat(step(kindGot, size/2, 2), step(kindGot, size/2, 2), step(kindDone, 0, 2, 0, 0)))
}
