package link

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/sys/ntcopy"
)

// ErrWriteClosed is the error of a write after CloseWrite.
var ErrWriteClosed = errors.New("this end is closed for writing")

// A Stream is a link that carries bytes in place of messages. It is safe for
// concurrent use. Records are its pieces, with no tag and no flags. Its end is a
// frame that gives its length, so that closing needs no room in the ring.
type Stream struct {
	link *Link
	// self is this end's identity in the back end that numbers domains here, and
	// claim the domain that the peer gave as its own.
	self  grant.Identity
	claim grant.DomainID

	in struct {
		direction
		used int // of the link's next record
	}
	out struct {
		direction
		copier  ntcopy.Copier
		scratch []byte // stands in for the ring, off shared memory
		ended   sync.Once
		endSent bool // under the link's mutex
	}
}

// A direction is the reading or the writing half of a Stream.
type direction struct {
	brake
	mu    sync.Mutex // held for the whole of a read or write
	total uint64     // bytes so far
}

// openStream takes over the channel, and waits for the first path.
func openStream(ctx context.Context, cfg *StreamConfig, name string, claim grant.DomainID, leads bool, c Channel) (*Stream, error) {
	l := newLink(cfg.forLink(), ofStream, name, leads)
	l.reading.spinner.least, l.writing.spinner.least = 2*c.Lag(), 2*c.Lag()
	l.channel, _ = c.(*parkedChannel)
	l.started, l.claimed = true, true
	s := &Stream{link: l, self: cfg.Self, claim: claim}
	s.in.hint, s.out.hint = l.hintReceiver, l.hintSender
	context.AfterFunc(l.alive, l.hintSender)
	l.attach(c)
	go func() {
		defer cfg.Release()
		l.run()
	}()
	select {
	case <-l.settled:
		return s, nil
	case <-ctx.Done():
		if leads && l.settlesLate(context.Cause(ctx)) {
			return s, nil
		}
		l.fail(context.Cause(ctx))
		return nil, context.Cause(ctx)
	case <-l.done:
	}
	select {
	case <-l.settled: // the peer was quick, and what it wrote is still to be read
		return s, nil
	default:
		return nil, errors.Unwrap(l.err)
	}
}

// overtime is enough to read what is there already.
const overtime = time.Second

// settlesLate is for a listener whose time is up. Once its marker has gone, the
// dialer may have connected, written and closed. If it has not, it never will.
func (l *Link) settlesLate(cause error) bool {
	l.mu.Lock()
	pending := l.status.Path == Pending
	if pending {
		l.fail(cause)
	}
	l.mu.Unlock()
	if pending {
		return false
	}
	select {
	case <-l.settled:
	case <-l.done:
	case <-time.After(overtime):
	}
	select {
	case <-l.settled:
		return true
	default:
		return false
	}
}

// Status reports the path and the traffic so far.
func (s *Stream) Status() Status { return s.link.Status() }

// Peer returns the peer's domain ID, and whether Xen vouches for it.
func (s *Stream) Peer() (domain grant.DomainID, proved bool) {
	status := s.Status()
	if domain, known := domainOf(s.self, status.Via); known {
		return domain, s.self.Kind == grant.Xen && status.OnlyVia
	}
	return s.claim, false
}

// Done is closed once the stream no longer uses the back ends.
func (s *Stream) Done() <-chan struct{} { return s.link.done }

// SetReadDeadline is that of a net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.in.setDeadline(t) }

// SetWriteDeadline is that of a net.Conn.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.out.setDeadline(t) }

// CloseWrite ends the writes in progress, and then the peer's reading.
func (s *Stream) CloseWrite() error {
	if s.out.apply(brakeShut)&brakeClosed != 0 {
		return net.ErrClosed
	}
	s.sendEnd()
	return nil
}

func (s *Stream) sendEnd() {
	s.out.ended.Do(func() {
		s.out.mu.Lock()
		defer s.out.mu.Unlock()
		s.link.mu.Lock()
		defer s.link.mu.Unlock()
		s.link.sendNumber(frameEnd, s.out.total)
		s.out.endSent = true
	})
}

// Delivered reports whether the stream's end, and all before it, has reached the
// peer's machine, and no longer needs this process.
func (s *Stream) Delivered() bool {
	l := s.link
	l.mu.Lock()
	defer l.mu.Unlock()
	return s.out.endSent && l.wire.channel != nil && len(l.wire.output) == 0 && (l.channel == nil || l.channel.unacknowledged() == 0)
}

// Loss returns why the stream has ended, if some of what was written had not reached
// the peer's machine by then.
func (s *Stream) Loss() error {
	l := s.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.stranded || errors.Is(l.err, ErrClosed) {
		return nil
	}
	return l.err
}

// Close ends all reads and writes, and begins an orderly close. Done tells when
// that is over. A peer that is stopped has PeerTimeout to answer.
func (s *Stream) Close() error {
	if !s.shut() {
		return net.ErrClosed
	}
	go func() {
		s.sendEnd()
		s.link.sayParting()
		ctx, cancel := s.link.cfg.patience(context.Background())
		defer cancel()
		_ = s.link.Close(ctx) // it is the peer that must know, and it does
	}()
	return nil
}

// sayParting does not wait for a round, as the one under way may be waiting for
// the peer's reader, and that for room to write.
func (l *Link) sayParting() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sendControl(frameWake, []byte(partingWake))
}

// Abort cuts the stream. The peer gets an error that gives the cause.
func (s *Stream) Abort(cause error) {
	s.shut()
	s.link.fail(cause)
}

// shut reports whether the stream was open.
func (s *Stream) shut() bool {
	s.in.apply(brakeClosed)
	return s.out.apply(brakeClosed)&brakeClosed == 0
}
