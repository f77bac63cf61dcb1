package messaging

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/xensock/xensock/internal/link"
)

var errPeerClosed = fmt.Errorf("the peer has %w", link.ErrClosed)

// A peer joins the parts that deal with one other rank, and ends them together.
// The parts share one mutex, because each frame that comes in can make another due
// to go out, and so separate locks would both be taken for every message. Their
// methods and the peer's need that mutex, unless they say that they take it.
type peer struct {
	endpoint *Endpoint
	rank     int
	link     *link.Link // It is nil for this rank itself, and for one that is out of reach.

	mu               sync.Mutex
	writer           frameWriter
	sender           sender
	receiver         receiver
	origin           origin
	target           target
	callers          callers
	backgroundReader backgroundReader
	backgroundWriter backgroundWriter
	flush            *Op   // Close waits for it. It is done once nothing is left to send.
	end              *Op   // Close waits for it next. It is done once err is set.
	err              error // Why nothing more will come from the peer.
	deathReported    bool  // A receive from Any has returned err.
	saidBye          bool  // The peer has begun to close.
}

func newPeer(e *Endpoint, rank int, l *link.Link) *peer {
	p := &peer{endpoint: e, rank: rank, link: l}
	p.writer = frameWriter{link: l, loopback: p.handle, ringSize: e.cfg.RingSize, piece: tcpPiece}
	p.writer.outbox.Link = l
	p.writer.onClosed = func(err error) { p.stopSending(p.wrapLinkError(err)) }
	p.sender = sender{writer: &p.writer, eagerLimit: min(e.cfg.EagerLimit, creditBatch), credit: window}
	p.receiver = receiver{writer: &p.writer, rank: rank, anySource: &e.anySource}
	p.origin = origin{writer: &p.writer, rank: rank}
	p.target = target{writer: &p.writer, registry: &e.registry}
	p.backgroundReader = backgroundReader{peer: p, wake: make(chan struct{}, 1)}
	p.backgroundWriter = backgroundWriter{peer: p}
	return p
}

// connect sends a frame that means nothing. That makes the link connect, so that the
// peer's death will show. Until then the frame waits in the outbox, which keeps the
// first message from counting as sent too soon.
func (p *peer) connect() {
	if p.writer.state == writeUnused && p.err == nil {
		p.writer.state = writeOpen
		p.writer.writeOrKeep(kindCredit, p.writer.fields(0), nil)
		p.backgroundWriter.start()
	}
}

// hasDue reports whether there is a frame that could go, if the link had room.
func (p *peer) hasDue() bool {
	if p.err != nil || p.writer.state == writeClosed {
		return false
	}
	return !p.writer.outbox.Empty() || p.receiver.hasDue() || p.sender.hasDue() || p.target.due || p.origin.hasDue()
}

// writeDue lets each part send its next frames, and reports whether any went.
func (p *peer) writeDue() (progress bool) {
	if !p.hasDue() {
		return false
	}
	if !p.writer.outbox.Empty() {
		err := p.writer.outbox.Flush()
		if errors.Is(err, link.ErrNotReady) {
			return false
		}
		p.writer.afterOutbox(err)
		progress = true
	}
	progress = p.receiver.writeCredit() || progress
	progress = p.receiver.writeAsk() || progress
	progress = p.sender.writeFirst() || progress
	progress = p.target.writeReply() || progress
	progress = p.origin.writeRequest() || progress
	progress = p.sender.writeData() || progress
	p.checkFlush()
	return progress
}

func (p *peer) checkFlush() {
	if p.flush != nil && !p.flush.done && !p.hasDue() && p.sender.idle() {
		p.flush.finish(nil)
	}
}

// stopSending ends all sends, puts and gets, now and in future.
func (p *peer) stopSending(err error) {
	if p.sender.err == nil {
		p.sender.fail(err)
		finishAll(&p.origin.queue, err)
	}
}

// fail ends every operation. Whole messages that have come can still be received.
func (p *peer) fail(err error) {
	if p.err != nil {
		return
	}
	p.err = err
	p.stopSending(err)
	p.receiver.fail(err)
	p.checkFlush()
	if p.end != nil {
		p.end.finish(nil)
	}
	p.backgroundReader.notify()
}

func (p *peer) wrap(cause error) error { return p.endpoint.cfg.PeerError(p.rank, cause) }

func (p *peer) wrapLinkError(err error) error {
	if errors.Is(err, link.ErrClosed) {
		return p.wrap(errPeerClosed)
	}
	// The outer error only names the peer, which wrap does too.
	if cause := errors.Unwrap(err); cause != nil {
		return p.wrap(cause)
	}
	return p.wrap(err)
}

// cutLink ends the link at once, without delivering what is on its way.
func (p *peer) cutLink() {
	ended, end := context.WithCancel(context.Background())
	end()
	_ = p.link.Close(ended)
}
