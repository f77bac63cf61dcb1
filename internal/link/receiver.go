package link

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/ringbuf"
)

// Incoming is a message that has arrived. Its payload may lie in the ring, and lasts until
// Release or the next receive. The link can neither change paths nor end before then.
type Incoming struct {
	Tag     ringbuf.Tag
	Payload []byte
}

// A Receiver reads a link's records in order, from the inbox and then from the ring. It
// is for one goroutine at a time, and so needs no lock. Only InterruptRecv is for any.
type Receiver struct {
	parts
	inbox       inbox
	conn        atomic.Pointer[control.Conn]
	interrupted atomic.Bool

	holds    source // where the record is that the caller has not released
	batch    []byte // frames taken from the inbox
	cursor   int    // the start of the next frame in batch
	consumed int    // bytes of data frames before the cursor, to be repaid
	partial  []byte // the pieces so far of a split message
	err      error  // set once the peer's records have been found wrong
}

type source uint8

const (
	nowhere source = iota
	inRing         // and the receiver is inside the gate
	inBatch
)

// TryRecv returns the next message, or ErrNotReady. When the link has ended, it returns
// all that had arrived before it returns the cause.
func (r *Receiver) TryRecv() (Incoming, error) {
	for {
		r.Release()
		record, err := r.Peek()
		if err != nil {
			return Incoming{}, err
		}
		if record.Flags == 0 && len(r.partial) == 0 {
			return Incoming{record.Tag, record.Payload}, nil
		}
		continued := record.Flags&ringbuf.Continued != 0
		if continued != (len(r.partial) > 0) || len(record.Payload) == 0 || len(r.partial)+len(record.Payload) > MaxMessage {
			r.Release()
			return Incoming{}, r.Reject(frame.Errorf("the pieces of a message do not fit together"))
		}
		r.partial = append(r.partial, record.Payload...)
		if record.Flags&ringbuf.More == 0 {
			r.Release()
			whole := r.partial
			r.partial = whole[:0]
			return Incoming{record.Tag, whole}, nil
		}
	}
}

// Recv returns the next message, and sleeps where it must. It returns ErrNotReady once
// after each InterruptRecv.
func (r *Receiver) Recv(ctx context.Context) (m Incoming, err error) {
	ended := r.sleeper.AwaitRecord(ctx, func() bool {
		m, err = r.TryRecv()
		return !errors.Is(err, ErrNotReady) || r.interrupted.Load() && r.interrupted.Swap(false)
	})
	if ended != nil {
		return m, ended
	}
	return m, err
}

// InterruptRecv ends the current or next wait in Recv.
func (r *Receiver) InterruptRecv() {
	r.interrupted.Store(true)
	r.sleeper.HintReceiver()
}

// TakeRecord is the short cut of a stream. It consumes the next record if that is in the ring,
// or about to be, and exactly fills p. Otherwise it does nothing and reports false.
func (r *Receiver) TakeRecord(p []byte) bool {
	if r.err != nil || !r.fast.In.Enter() {
		return false
	}
	spinner := &r.sleeper.Receiver.Spinner
	if !r.fast.Reader.Take(0, p, spinner.FirstPolls()) {
		r.fast.In.Leave()
		return false
	}
	spinner.Succeeded()
	r.leaveRing()
	return true
}

// Peek returns the next record, or ErrNotReady. Release or PutBack must follow a success.
func (r *Receiver) Peek() (ringbuf.Record, error) {
	for r.err == nil {
		if r.cursor < len(r.batch) {
			r.holds = inBatch
			return r.frameAtCursor().Record(), nil
		}
		if r.fast.In.Enter() {
			return r.peekRing()
		}
		if err := r.refill(); err != nil {
			return ringbuf.Record{}, err
		}
	}
	return ringbuf.Record{}, r.err
}

func (r *Receiver) frameAtCursor() frame.Frame {
	rest := r.batch[r.cursor:]
	return rest[:frame.Length(rest)]
}

// peekRing is called inside the gate, and stays there only if it returns a record.
func (r *Receiver) peekRing() (ringbuf.Record, error) {
	before := r.fast.Reader.Position()
	record, err := r.fast.Reader.Peek()
	if err == nil {
		r.holds = inRing
		return record, nil
	}
	if r.fast.Reader.Position() == before {
		r.fast.In.Leave()
	} else {
		r.leaveRing() // a skip record has made room
	}
	if errors.Is(err, ringbuf.ErrEmpty) {
		return record, ErrNotReady
	}
	return record, r.Reject(err)
}

// leaveRing leaves the gate after the ring has moved, and wakes a writer that has asked.
func (r *Receiver) leaveRing() {
	wake := r.fast.Reader.WakeWanted()
	r.fast.In.Leave()
	if wake {
		r.sleeper.WakePeer()
	}
}

func (r *Receiver) refill() (err error) {
	if r.consumed > 0 {
		r.conn.Load().Repay(r.consumed)
		r.consumed = 0
	}
	r.cursor = 0
	r.batch, err = r.inbox.take(r.batch[:0])
	if err != nil && !errors.Is(err, ErrNotReady) {
		r.partial = nil
	}
	return err
}

// Release consumes the record or message that was returned last.
func (r *Receiver) Release() {
	switch r.holds {
	case inRing:
		r.fast.Reader.Advance()
		r.leaveRing()
	case inBatch:
		f := r.frameAtCursor()
		r.cursor += len(f)
		if f.Kind() == frame.Data {
			r.consumed += len(f)
		}
	}
	r.holds = nowhere
}

// PutBack ends the use of the last record, which stays the next one even across a switch.
func (r *Receiver) PutBack() {
	if r.holds == inRing {
		r.fast.In.Leave()
	}
	r.holds = nowhere
}

// Reject fails the link because of what it has received. It returns the error that every
// later receive gives.
func (r *Receiver) Reject(cause error) error {
	r.life.fail(cause)
	r.err = r.life.wrap(cause)
	return r.err
}

// StreamEnd returns the length of the peer's stream, once the peer has told it.
func (r *Receiver) StreamEnd() (length uint64, known bool) {
	if end := r.inbox.streamEnd.Load(); end != nil {
		return *end, true
	}
	return 0, false
}

// LendIn lets C read the socket if the path is TCP. TryRecv must just have given ErrNotReady.
func (r *Receiver) LendIn() {
	if conn := r.conn.Load(); conn != nil && len(r.partial) == 0 {
		conn.LendIn(r.inbox.idleOnTCP)
	}
}
