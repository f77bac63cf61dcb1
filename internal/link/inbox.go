package link

import (
	"errors"
	"fmt"

	"github.com/xensock/xensock/ringbuf"
)

// An inbox holds, as frames, the records that are in no ring: those from the
// channel, and those saved from a ring that was given up. All of them come
// before anything in the current ring. The link's mutex guards it.
type inbox struct {
	frames []byte
	// After the peer's marker, its data is held back until the old path's
	// records are in frames.
	held    []byte
	holding bool

	unpaid   int // bytes of data frames for which no credit has been sent
	consumed int // the part of those that the receiver is done with
}

// frameSaved is a record from a ring, which earns no credit. It is never sent.
const frameSaved frameKind = 0

func (b *inbox) add(frames []byte) { b.frames = append(b.frames, frames...) }

// takeData files a data frame from the channel.
func (l *Link) takeData(raw []byte) error {
	b := &l.inbox
	b.unpaid += len(raw)
	if b.unpaid > window {
		return fmt.Errorf("%w: it sent more than its window of %d bytes", ErrProtocol, window)
	}
	l.status.TCP.Received += uint64(len(raw) - frameHeader)
	switch {
	case b.holding:
		b.held = append(b.held, raw...)
	case l.in == TCP:
		b.add(raw)
		l.notifyReceiver()
	default:
		return fmt.Errorf("%w: data on the channel while the path is %v", ErrProtocol, l.in)
	}
	return nil
}

// checkBacklog refuses new rings while much is unread. Each switch empties the
// old ring into the inbox, so a peer could otherwise fill memory with them.
func (l *Link) checkBacklog() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := len(l.inbox.frames); n > 2*max(window, l.cfg.RingSize) {
		return fmt.Errorf("%d bytes from earlier paths are still unread", n)
	}
	return nil
}

// repayAt keeps credit to few frames.
const repayAt = window / 4

func (l *Link) repay(consumed int) {
	b := &l.inbox
	b.consumed += consumed
	if b.consumed >= repayAt {
		l.sendNumber(frameCredit, uint64(b.consumed))
		b.unpaid, b.consumed = b.unpaid-b.consumed, 0
	}
}

func (l *Link) notifyReceiver() {
	l.port.Mail.Store(1)
	l.hintReceiver()
	l.node.raiseAlarm()
}

// saveUnread empties a ring that nobody else is reading. It stops after one
// lap, which is all that a writer that has stopped can have left.
func saveUnread(r *ringbuf.Reader) ([]byte, error) {
	var frames []byte
	for end := r.Position() + ringbuf.Position(r.Size()); r.Position().Before(end); r.Advance() {
		record, err := r.Peek()
		if errors.Is(err, ringbuf.ErrEmpty) {
			break
		} else if err != nil {
			return frames, err
		}
		frames = append(appendFrameHeader(frames, frameSaved, record.Tag, record.Flags, len(record.Payload)), record.Payload...)
	}
	return frames, nil
}
