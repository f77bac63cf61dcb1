package link

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/xensock/xensock/grant"
)

// A sleeper is where Send and Recv wait. The peer wakes them through the rings'
// event channel if the back end has one, and else through the control channel.
type sleeper struct {
	readable, writable chan struct{} // hints to look again
	// events are those of the sending ring. A wake-up that goes astray during a
	// switch is made up for, as each step of one is a hint.
	events atomic.Pointer[grant.Events]
	// listening is held by the one of the two that waits on events.
	listening sync.Mutex
}

func (s *sleeper) init() {
	s.readable, s.writable = make(chan struct{}, 1), make(chan struct{}, 1)
}

func (s *sleeper) hint(c chan<- struct{}) {
	signal(c)
	if events := s.events.Load(); events != nil {
		(*events).Interrupt()
	}
}

func (s *sleeper) hintReceiver() { s.hint(s.readable) }
func (s *sleeper) hintSender()   { s.hint(s.writable) }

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
	if events := s.events.Load(); events != nil && s.listening.TryLock() {
		defer func() {
			signal(other) // the wake-up may be meant for it, and it may be about to listen
			s.listening.Unlock()
			signal(other) // or it may have lost the race to, and must now take over
		}()
		select {
		case <-own:
			return ctx.Err()
		default:
		}
		if ctx.Done() != nil {
			defer context.AfterFunc(ctx, (*events).Interrupt)()
		}
		(*events).Wait()
		return ctx.Err()
	}
	select {
	case <-own:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// await repeats try until it is ready. Before sleeping it asks the ring's other
// end for a wake-up, and looks again.
func (s *sleeper) await(ctx context.Context, own, other chan struct{}, g *gate, requestWake func(), try func() error) error {
	for {
		if err := try(); !errors.Is(err, ErrNotReady) {
			return err
		}
		if g.enter() {
			requestWake()
			g.leave()
			if err := try(); !errors.Is(err, ErrNotReady) {
				return err
			}
		}
		if err := s.sleep(ctx, own, other); err != nil {
			return err
		}
	}
}

func (l *Link) wakePeer() {
	if events := l.events.Load(); events != nil {
		(*events).Wake()
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sendControl(frameWake, nil)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
