package messaging

import (
	"context"
	"errors"
	"fmt"

	"github.com/xensock/xensock/internal/link"
)

// Close ends all receives, puts and gets, finishes the sends, and closes the links. It
// reports the peers that may not have received all that was sent to them, and the
// messages that it drops without being able to tell their senders.
func (e *Endpoint) Close(ctx context.Context) error {
	e.mu.Lock()
	e.closed.Store(true)
	e.mu.Unlock()
	e.anySource.notify()
	e.registry.close()

	errs := make([]error, e.cfg.Size)
	done := make(chan struct{})
	started, finished := 0, 0
	for !e.endIfAllAreClosed(finished) {
		for _, p := range (*e.inUse.Load())[started:] {
			started++
			go func() {
				errs[p.rank] = p.close(ctx)
				done <- struct{}{}
			}()
		}
		select {
		case <-done:
			finished++
		case <-e.added:
		}
	}
	e.stop()
	e.goroutines.Wait()
	return errors.Join(errs...)
}

// endIfAllAreClosed reports whether there are no more peers than those that were closed.
func (e *Endpoint) endIfAllAreClosed(closed int) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.ended = closed == len(*e.inUse.Load())
	return e.ended
}

// CheckUnserved follows Close and the end of a rank's link. If the rank called too late
// for Close to serve it, CheckUnserved reports the messages that it has left on the link.
func (e *Endpoint) CheckUnserved(rank int, l *link.Link) error {
	if rank < 0 || rank >= len(e.byRank) || e.byRank[rank].Load() != nil {
		return nil
	}
	var messages uint64
	for {
		m, err := l.TryRecv()
		if err != nil {
			return droppedHere(messages, rank)
		}
		if m.Tag == kindEager {
			messages++
		}
	}
}

// droppedHere is the error for messages whose sender will not learn that they were dropped.
func droppedHere(messages uint64, from int) error {
	if messages == 0 {
		return nil
	}
	return fmt.Errorf("%w without receiving %s from rank %d, which may not learn of that (receive all messages before Close)",
		ErrClosed, countOf(messages), from)
}

func countOf(messages uint64) string {
	if messages == 1 {
		return "1 message"
	}
	return fmt.Sprint(messages, " messages")
}

// close takes the mutex. It fails only if a message may have been lost.
func (p *peer) close(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.receiver.posted) > 0 {
		p.receiver.cancel(p.receiver.posted[0], ErrClosed)
	}
	finishAll(&p.origin.queue, ErrClosed)
	if p.callers.linkBusy {
		// The caller of one of those operations may be asleep on the link.
		p.link.InterruptRecv()
	}
	if p.link != nil && p.sender.history == nothingSent {
		// A link that is still connecting has carried nothing, and is not worth waiting for.
		p.link.GiveUp(link.ErrClosed)
	}
	byeSent := false
	if p.sender.history != nothingSent || p.hasEntered(link.Negotiating) {
		byeSent = p.sayBye(ctx)
	}
	linkErr := p.closeLink(ctx)
	p.fail(ErrClosed)

	// A peer that has begun to close may have ended before the bye reached it.
	peerIsTold := p.link == nil || byeSent && linkErr == nil && !p.saidBye
	if peerIsTold {
		return p.lostSends(linkErr)
	}
	return errors.Join(p.lostSends(linkErr), droppedHere(uint64(len(p.receiver.inbox)), p.rank))
}

func (p *peer) hasEntered(state link.State) bool {
	if p.link == nil {
		return false
	}
	select {
	case <-p.link.Entered(state):
		return true
	default:
		return false
	}
}

// sayBye tells the peer how many of its messages were received, and finishes the sends.
// Without a bye, two ranks that close would wait for each other to receive. It reports
// whether the link has taken the bye.
func (p *peer) sayBye(ctx context.Context) bool {
	p.writer.writeOrKeep(kindBye, nil, p.writer.fields(p.receiver.received))
	p.flush = &Op{kind: opClose, peer: p}
	p.checkFlush()
	if err := p.wait(ctx, p.flush); err != nil {
		p.fail(p.wrap(fmt.Errorf("the close was given up: %w", err)))
	}
	return p.err == nil && p.writer.state != writeClosed
}

// onBye ends the sends, and notes how many messages the peer has dropped, if it says.
func (p *peer) onBye(body []byte) error {
	p.saidBye = true
	if len(body) >= 8 {
		received := field(body, 0)
		if received > p.sender.accepted {
			return protocolError("it has received %d messages of %d", received, p.sender.accepted)
		}
		p.sender.dropped = p.sender.accepted - received
	}
	p.stopSending(p.closedError())
	return nil
}

// closedError is the error of the sends to a peer that has said bye.
func (p *peer) closedError() error {
	if p.sender.dropped == 0 {
		return p.wrap(errPeerClosed)
	}
	return p.wrap(fmt.Errorf("%w without receiving %s of the %d sent to it (let it receive them all before its Close)",
		errPeerClosed, countOf(p.sender.dropped), p.sender.accepted))
}

// closeLink releases the mutex while it waits for the peer. It then reads the link to its
// end, because the peer's bye and last messages may still be there.
func (p *peer) closeLink(ctx context.Context) error {
	if p.link == nil {
		return nil
	}
	if p.err != nil && !errors.Is(p.err, link.ErrClosed) {
		p.cutLink()
		return p.err
	}
	p.mu.Unlock()
	err := p.link.Close(ctx)
	p.mu.Lock()
	if p.err == nil && p.hasEntered(link.Ended) {
		p.end = &Op{kind: opClose, peer: p}
		// This does not wait for the peer, and cannot fail.
		_ = p.wait(context.WithoutCancel(ctx), p.end)
	}
	if err != nil {
		return p.wrapLinkError(err)
	}
	return nil
}

// lostSends returns why some messages to the peer were not received, or may not have been.
func (p *peer) lostSends(linkErr error) error {
	s := &p.sender
	var cause error
	switch {
	case s.dropped > 0:
		cause = p.closedError()
	case s.history == someLost, s.unseen > 0:
		cause = s.err
	case s.history == nothingSent:
		return nil
	case linkErr == nil && p.writer.keptMessage && !p.saidBye:
		cause = s.err
	default:
		return linkErr
	}
	return fmt.Errorf("not all messages were received: %w", cause)
}
