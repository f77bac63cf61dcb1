// Package wait is how a link's sender and receiver wait: they spin while that pays, and
// then sleep until the peer or the link wakes them.
package wait

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/fastpath"
)

// A Sleeper is where one link's sender and receiver wait. The peer wakes them through the
// rings' event channel if the back end has one, and otherwise through the control
// connection. The link wakes them with a hint. Any goroutine may give a hint.
type Sleeper struct {
	Receiver, Sender Waiter
	fast             *fastpath.FastPath
	spin             bool
	alarm            *fastpath.Alarm

	conn atomic.Pointer[control.Conn]
	// events are those of the sending ring. A wake-up that goes astray while they are
	// replaced does no harm, because each step of a switch gives a hint.
	events atomic.Pointer[grant.Events]
	// listening is held by the waiter that sleeps on events. The other waiter
	// then sleeps on its hints alone.
	listening sync.Mutex
}

// A Waiter is the receiver's or the sender's part of a Sleeper.
type Waiter struct {
	Spinner  Spinner     // belongs to the goroutine that waits
	Sleeping atomic.Bool // that goroutine has stopped spinning
	hints    chan struct{}
}

// Init prepares the sleeper. Each hint also reaches the alarm, which may be nil. Unless spin
// is set, the waiters sleep at once.
func (s *Sleeper) Init(fast *fastpath.FastPath, spin bool, alarm *fastpath.Alarm) {
	s.alarm = alarm
	s.fast = fast
	s.spin = spin
	s.Receiver.hints = make(chan struct{}, 1)
	s.Sender.hints = make(chan struct{}, 1)
}

// UseConn sets the control connection.
func (s *Sleeper) UseConn(conn *control.Conn) { s.conn.Store(conn) }

// UseEvents sets the event channel, which may be nil.
func (s *Sleeper) UseEvents(events grant.Events) {
	var next *grant.Events
	if events != nil {
		next = &events
	}
	if old := s.events.Swap(next); old != nil {
		(*old).Interrupt()
	}
	s.HintReceiver()
	s.HintSender()
}

// HintReceiver makes the receiver look again.
func (s *Sleeper) HintReceiver() { s.hint(&s.Receiver) }

// HintSender makes the sender look again.
func (s *Sleeper) HintSender() { s.hint(&s.Sender) }

func (s *Sleeper) hint(w *Waiter) {
	syncx.Notify(w.hints)
	s.alarm.WakeSleeper()
	if events := s.events.Load(); events != nil {
		(*events).Interrupt()
	}
}

// WakePeer wakes the other end of a ring, which has asked for that.
func (s *Sleeper) WakePeer() {
	start := time.Now()
	forC := s.alarm != nil && s.alarm.ForC.Load()
	if events := s.events.Load(); events != nil && !forC {
		(*events).Wake()
		NoteWake(time.Since(start))
	} else if conn := s.conn.Load(); conn.SendWake() && conn.Lag() == 0 {
		NoteWake(time.Since(start))
	}
}

// AwaitRecord repeats try, which looks for a record, until it succeeds or ctx ends.
func (s *Sleeper) AwaitRecord(ctx context.Context, try func() bool) error {
	return s.await(ctx, &s.Receiver, &s.Sender, &s.fast.In, s.fast.Reader.RequestWake, try)
}

// AwaitRoom repeats try, which looks for room to send, until it succeeds or ctx ends.
func (s *Sleeper) AwaitRoom(ctx context.Context, try func() bool) error {
	return s.await(ctx, &s.Sender, &s.Receiver, &s.fast.Out, s.fast.Writer.RequestWake, try)
}

func (s *Sleeper) await(ctx context.Context, own, other *Waiter, gate *fastpath.Gate, requestWake func(), try func() bool) error {
	if try() {
		return nil
	}
	conn := s.conn.Load()
	if conn != nil {
		own.Spinner.least = 2 * conn.Lag()
	}
	if s.spin && gate.IsOpen() && own.Spinner.Spin(try) {
		return nil
	}
	if own.Spinner.least > 0 {
		conn.Watch() // such a channel is polled, and should know that a wake-up may come soon
	}
	own.Sleeping.Store(true)
	defer own.Sleeping.Store(false)
	for {
		// The peer may have moved the ring just before it saw the request, so look again.
		if gate.Enter() {
			requestWake()
			gate.Leave()
			if try() {
				return nil
			}
		}
		s.sleep(ctx, own, other)
		if err := ctx.Err(); err != nil || try() {
			return err
		}
	}
}

// sleep returns after a hint or a wake-up, when ctx ends, or for no reason.
func (s *Sleeper) sleep(ctx context.Context, own, other *Waiter) {
	events := s.events.Load()
	if events == nil || !s.listening.TryLock() {
		select {
		case <-own.hints:
		case <-ctx.Done():
		}
		return
	}
	if !own.takeHint() {
		if ctx.Done() != nil {
			defer context.AfterFunc(ctx, (*events).Interrupt)()
		}
		(*events).Wait()
		own.takeHint() // the caller is about to look anyway
	}
	// The wake-up may have been meant for the other waiter, so that one must find a hint
	// before it can get the lock and listen.
	syncx.Notify(other.hints)
	s.listening.Unlock()
	// It may have used that hint up and failed to get the lock, and must now take over.
	syncx.Notify(other.hints)
}

func (w *Waiter) takeHint() bool {
	select {
	case <-w.hints:
		return true
	default:
		return false
	}
}
