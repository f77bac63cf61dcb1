package link

import (
	"context"
	"errors"
	"fmt"

	"github.com/xensock/xensock/ringbuf"
)

// Incoming is a message that has arrived. Its payload may lie in the ring, and
// lasts until Release or the next receive. The link cannot change paths or end
// before then.
type Incoming struct {
	Tag     ringbuf.Tag
	Payload []byte
}

// receiver is the state of the one goroutine that receives.
type receiver struct {
	inRing  bool   // the last record is still in the ring, and the gate entered
	inBatch bool   // or it is still at the cursor
	batch   []byte // frames taken from the inbox
	cursor  int
	earned  int    // bytes of data frames in batch[:cursor]
	partial []byte // the pieces so far of a split message
	err     error
}

// TryRecv returns the next message, or ErrNotReady. When the link has ended, it
// returns all that had arrived before it returns the cause.
func (l *Link) TryRecv() (Incoming, error) {
	r := &l.receiver
	for l.Release(); r.err == nil; l.Release() {
		record, err := l.nextRecord()
		if err != nil {
			return Incoming{}, err
		}
		if record.Flags == 0 && len(r.partial) == 0 {
			return Incoming{record.Tag, record.Payload}, nil
		}
		continued := record.Flags&ringbuf.Continued != 0
		if continued != (len(r.partial) > 0) || len(record.Payload) == 0 || len(r.partial)+len(record.Payload) > MaxMessage {
			l.stopReceiving(fmt.Errorf("%w: the pieces of a message do not fit together", ErrProtocol))
			continue
		}
		r.partial = append(r.partial, record.Payload...)
		if record.Flags&ringbuf.More == 0 {
			l.Release()
			whole := r.partial
			r.partial = whole[:0]
			return Incoming{record.Tag, whole}, nil
		}
	}
	return Incoming{}, r.err
}

// Recv returns the next message, sleeping where it must.
func (l *Link) Recv(ctx context.Context) (Incoming, error) {
	var never Recall
	return never.Recv(ctx, l)
}

// Release ends the use of the message last received.
func (l *Link) Release() {
	switch r := &l.receiver; {
	case r.inRing:
		r.inRing = false
		l.port.Reader.Advance()
		l.leaveRing()
	case r.inBatch:
		r.inBatch = false
		next := r.batch[r.cursor:]
		r.cursor += frameLength(next)
		if frameKind(next[0]) == frameData {
			r.earned += frameLength(next)
		}
	}
}

// putBack ends the use of the last record, and leaves it to be the next one too.
// It stays so across a switch.
func (l *Link) putBack() {
	r := &l.receiver
	if r.inRing {
		l.port.In.leave()
	}
	r.inRing, r.inBatch = false, false
}

func (l *Link) leaveRing() {
	wake := l.port.Reader.WakeWanted()
	l.port.In.leave()
	if wake {
		l.wakePeer()
	}
}

func (l *Link) stopReceiving(cause error) {
	l.fail(cause)
	l.receiver.err = l.wrap(cause)
}

func (l *Link) nextRecord() (ringbuf.Record, error) {
	r := &l.receiver
	for {
		if r.cursor < len(r.batch) {
			f := parseFrame(r.batch[r.cursor:])
			r.inBatch = true
			return f.Record, nil
		}
		if l.port.In.enter() {
			return l.peekRing()
		}
		if err := l.refill(); err != nil {
			return ringbuf.Record{}, err
		}
	}
}

// peekRing starts inside the gate, and stays there if it returns a record.
func (l *Link) peekRing() (ringbuf.Record, error) {
	before := l.port.Reader.Position()
	record, err := l.port.Reader.Peek()
	if err == nil {
		l.receiver.inRing = true
		return record, nil
	}
	if l.port.Reader.Position() == before {
		l.port.In.leave()
	} else {
		l.leaveRing() // a skip record has made room
	}
	if errors.Is(err, ringbuf.ErrEmpty) {
		return record, ErrNotReady
	}
	l.stopReceiving(err)
	return record, l.receiver.err
}

// refill takes the inbox's frames. Once there are none, it opens the ring: the
// receiver does that itself, as only it knows that all older records are out.
func (l *Link) refill() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &l.receiver
	l.repay(r.earned)
	r.batch, l.inbox.frames, r.cursor, r.earned = l.inbox.frames, r.batch[:0], 0, 0
	if len(r.batch) > 0 {
		return nil
	}
	l.port.Mail.Store(0)
	switch {
	case l.in == Shared:
		r.batch, l.inbox.frames = nil, nil
		l.port.In.open.Store(1)
		return nil
	case l.err != nil:
		r.batch, r.partial, l.inbox = nil, nil, inbox{}
		return l.err
	}
	return ErrNotReady
}
