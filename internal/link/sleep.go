package link

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
)

// A sleeper is where Send and Recv wait. The peer wakes them through the rings'
// event channel if the back end has one, and else through the control channel.
type sleeper struct {
	reading, writing waiter
	spin             bool
	// events are those of the sending ring. A wake-up that goes astray during a
	// switch is made up for, as each step of one is a hint.
	events atomic.Pointer[grant.Events]
	// channel is the control channel, if a sleeper can serve that itself.
	channel *parkedChannel
	// listening is held by the one of the two that waits on either.
	listening sync.Mutex
}

// A waiter is the receiver's or the sender's part of a sleeper.
type waiter struct {
	hints   chan struct{} // to look again
	spinner Spinner
	waiting atomic.Bool // it has stopped spinning
}

func (s *sleeper) init(spin bool) {
	s.reading.hints, s.writing.hints, s.spin = make(chan struct{}, 1), make(chan struct{}, 1), spin
}

func (s *sleeper) hint(c chan<- struct{}) {
	syncx.Notify(c)
	if events := s.events.Load(); events != nil {
		(*events).Interrupt()
	}
	if s.channel != nil {
		s.channel.Interrupt()
	}
}

// A bell is what a sleeper can wait on, beside hints.
type bell interface {
	Wait()
	Interrupt()
}

func (s *sleeper) bell() bell {
	if events := s.events.Load(); events != nil {
		return *events
	} else if s.channel != nil {
		return s.channel
	}
	return nil
}

func (s *sleeper) hintReceiver() { s.hint(s.reading.hints) }
func (s *sleeper) hintSender()   { s.hint(s.writing.hints) }

// listenTo changes the event channel to that of r, if r is rings and has one.
func (s *sleeper) listenTo(r *rings) {
	var next *grant.Events
	if r != nil && r.events != nil {
		next = &r.events
	}
	if old := s.events.Swap(next); old != nil {
		(*old).Interrupt()
	}
	s.hintReceiver()
	s.hintSender()
}

// sleep returns after a hint on own or a wake-up, or for no reason.
func (s *sleeper) sleep(ctx context.Context, own, other chan struct{}) error {
	if bell := s.bell(); bell != nil && s.listening.TryLock() {
		defer func() {
			syncx.Notify(other) // the wake-up may be meant for it, and it may be about to listen
			s.listening.Unlock()
			syncx.Notify(other) // or it may have lost the race to, and must now take over
		}()
		select {
		case <-own:
			return ctx.Err()
		default:
		}
		if ctx.Done() != nil {
			defer context.AfterFunc(ctx, bell.Interrupt)()
		}
		bell.Wait()
		select {
		case <-own: // the caller is about to look
		default:
		}
		return ctx.Err()
	}
	select {
	case <-own:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// awaitRecord repeats try, which looks for a record, until it succeeds.
func (l *Link) awaitRecord(ctx context.Context, try func() bool) error {
	return l.await(ctx, &l.reading, &l.writing, &l.port.In, l.port.Reader.RequestWake, try)
}

// awaitRoom repeats try, which looks for room to send, until it succeeds.
func (l *Link) awaitRoom(ctx context.Context, try func() bool) error {
	return l.await(ctx, &l.writing, &l.reading, &l.port.Out, l.port.Writer.RequestWake, try)
}

// await asks the ring's other end for a wake-up before it sleeps, and looks again.
func (l *Link) await(ctx context.Context, own, other *waiter, g *gate, requestWake func(), try func() bool) error {
	if try() || l.spin && g.open.Load() == 1 && own.spinner.Spin(try) {
		return nil
	}
	if own.spinner.least > 0 {
		l.rouseChannel()
	}
	own.waiting.Store(true)
	defer own.waiting.Store(false)
	for {
		if g.enter() {
			requestWake()
			g.leave()
			if try() {
				return nil
			}
		}
		if err := l.sleep(ctx, own.hints, other.hints); err != nil || try() {
			return err
		}
	}
}

// rouseChannel tells a channel that is polled, and cannot see the rings, that a
// wake-up may come soon.
func (l *Link) rouseChannel() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wire.channel != nil {
		l.watch()
	}
}

func (l *Link) wakePeer() {
	start := time.Now()
	if events := l.events.Load(); events != nil {
		(*events).Wake()
		noteWake(time.Since(start))
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sendFrame(frameWake, 0, 0, nil, nil) && l.wire.channel.Lag() == 0 {
		noteWake(time.Since(start))
	}
}
