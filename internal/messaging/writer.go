package messaging

import (
	"errors"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/outbox"
	"github.com/xensock/xensock/ringbuf"
)

// Long transfers go in pieces. In a ring, they are short enough for one to be read
// while the next is written. On TCP, they are long enough to be worth a system call.
const (
	ringPiece = 16 << 10
	tcpPiece  = 128 << 10
)

type writeState uint8

const (
	writeUnused writeState = iota // The link has not been made to connect.
	writeOpen
	writeClosed // The link has ended. Its reader finds that out after the last frame.
)

// A frameWriter puts frames on one peer's link without waiting.
type frameWriter struct {
	link     *link.Link // If it is nil, frames go to loopback instead.
	loopback func(kind ringbuf.Tag, head, body []byte) error
	onClosed func(error) // It is called when the link refuses a frame for good.
	ringSize int

	state   writeState
	outbox  outbox.Outbox // Its frames must go before any other.
	keepAll bool          // Even a frame of which nothing could be sent goes into the outbox.
	head    [maxHead]byte // The head of the frame that is being built.
	piece   int           // The size of the pieces of long transfers.
	lastID  uint64        // The id of the latest long message, put or get.
	looped  uint64        // The bytes that have gone to loopback.

	// keptMessage is set from when bytes of a message go into the outbox until they have left
	// it for the link.
	keptMessage bool
}

// fields starts the head of the next frame.
func (w *frameWriter) fields(values ...uint64) []byte {
	head := w.head[:0]
	for _, v := range values {
		head = order.AppendUint64(head, v)
	}
	return head
}

// write reports whether the frame has been copied, to the link or to the outbox.
func (w *frameWriter) write(kind ringbuf.Tag, head, body []byte) bool {
	if w.link == nil {
		w.looped += uint64(len(head) + len(body))
		return w.loopback(kind, head, body) == nil
	}
	if !w.outbox.Empty() {
		return false
	}
	m := link.Outgoing{Tag: kind, Head: head, Body: body}
	err := w.link.TrySend(&m)
	if err == nil {
		return true
	}
	if errors.Is(err, link.ErrNotReady) && (m.Sent > 0 || w.keepAll) {
		w.outbox.Keep(&m)
		w.keptMessage = kind == kindEager || kind == kindData
		return true
	}
	w.closeOnError(err)
	return false
}

// afterOutbox takes the result of sending from the outbox.
func (w *frameWriter) afterOutbox(err error) {
	if err == nil {
		w.keptMessage = false
	}
	w.closeOnError(err)
}

func (w *frameWriter) closeOnError(err error) {
	if err != nil && !errors.Is(err, link.ErrNotReady) {
		w.state = writeClosed
		w.onClosed(err)
	}
}

// writeOrKeep is for a short frame, which goes into the outbox if the link has no room.
func (w *frameWriter) writeOrKeep(kind ringbuf.Tag, head, body []byte) {
	if !w.write(kind, head, body) && w.link != nil && w.state != writeClosed {
		w.outbox.Keep(&link.Outgoing{Tag: kind, Head: head, Body: body})
	}
}

func (w *frameWriter) choosePieceSize() {
	w.piece = tcpPiece
	if w.link != nil && w.link.Status().Path != link.TCP {
		w.piece = min(ringPiece, w.ringSize/4)
	}
}

func (w *frameWriter) nextPiece(rest []byte) []byte { return rest[:min(len(rest), w.piece)] }
