package lane

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/xensock/xensock/internal/sys/atomicx"
	"github.com/xensock/xensock/ringbuf"
)

// An Inbound is the receiving half of a lane, for one goroutine at a time.
type Inbound struct {
	ringbuf.Reader
	finished uint64
	used     int // how many bytes of the next record have been consumed
	left     int // how many the last call of Next has returned
	words

	tcpArrived uint64 // what ArrivedOnTCP was last told
	replaced   error  // what Verify has found
}

// ArrivedOnTCP follows each read from TCP, with the total that has come that way.
func (in *Inbound) ArrivedOnTCP(total uint64) { in.tcpArrived = total }

// Verify returns an error if a guarded lane's pages are not those that the peer writes to,
// and goes on doing so. Otherwise all that was read from them before the call is true.
func (in *Inbound) Verify() error {
	if !in.guarded || in.replaced != nil {
		return in.replaced
	}
	announced := in.peer[tcpWrittenWord].Load()
	unannounced := announced != 0 && in.tcpArrived >= announced && !in.Retired()
	if unannounced || in.own[finishedWord].Load() != in.finished || in.Reader.Verify() != nil || !in.pair.Intact() {
		in.replaced = ringbuf.ErrReplaced
	}
	return in.replaced
}

// Segment returns the offset of the segment that is yet to be finished, if there is one.
// Pages that were replaced may hide a segment anywhere, so then it returns offset 0, which
// keeps every TCP byte back.
func (in *Inbound) Segment() (offset uint64, ok bool) {
	ok = in.peer[begunWord].Load() != in.finished
	if ok {
		offset = in.peer[offsetWord].Load()
	}
	if in.guarded && in.Verify() != nil {
		return 0, true
	}
	return offset, ok
}

// Retired reports whether the peer will begin no more segments. Ask before Segment.
func (in *Inbound) Retired() bool { return in.peer[retiredWord].Load() != 0 }

// Ended reports whether the peer has ended the present segment.
func (in *Inbound) Ended() bool { return in.peer[endedWord].Load() != in.finished }

// Ready reports whether Next would return anything but ringbuf.ErrEmpty.
func (in *Inbound) Ready() bool {
	_, err := in.Peek()
	return err != ringbuf.ErrEmpty || in.Ended() || in.guarded && in.Verify() != nil //nolint:errorlint // the hot path
}

// AtRecord reports whether none of the next record has been consumed, as Take requires.
func (in *Inbound) AtRecord() bool { return in.used == 0 }

// Next returns the next bytes of the present segment, which stay in the ring until Consume.
// Its error is ringbuf.ErrEmpty if more may come, and io.EOF at the segment's end.
func (in *Inbound) Next() ([]byte, error) {
	record, err := in.Peek()
	if err == ringbuf.ErrEmpty && in.Ended() { //nolint:errorlint // the hot path
		// The last records may have come just before the end.
		record, err = in.Peek()
		if errors.Is(err, ringbuf.ErrEmpty) {
			err = in.checkEnd()
		}
	}
	if err != nil {
		if in.guarded {
			err = cmp.Or(in.Verify(), err)
		}
		return nil, err
	}
	if len(record.Payload) <= in.used {
		return nil, fmt.Errorf("%w: a record is empty, or has shrunk", ringbuf.ErrCorrupt)
	}
	in.left = len(record.Payload) - in.used
	return record.Payload[in.used:], nil
}

func (in *Inbound) checkEnd() error {
	end := in.peer[endWord].Load()
	if end != uint64(in.Position()) {
		return fmt.Errorf("%w: its records stop at position %#x, but the writer's did at %#x", ringbuf.ErrCorrupt, uint64(in.Position()), end)
	}
	return io.EOF
}

// Consume marks the first n of the bytes from Next as read.
func (in *Inbound) Consume(n int) {
	if n < in.left {
		in.used += n
		return
	}
	in.used = 0
	in.Advance()
}

// Finish lets the peer begin another segment.
func (in *Inbound) Finish() {
	in.finished++
	in.publish(finishedWord, in.finished)
}

// NoteTCPRead shows a writer who waits for room that this end is on its way to the segment.
func (in *Inbound) NoteTCPRead(total uint64) {
	if in.pair.MayWrite() {
		atomicx.Store64(&in.own[tcpReadWord], total)
	}
}
