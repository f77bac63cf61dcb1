// Package link is one process's end of a conversation with one peer. Messages arrive
// exactly once and in order, whether they take rings in shared pages or TCP and however
// often that changes, or else the link ends with an error. Nonsense from the peer, on the
// connection or in the pages, ends only that link.
//
// A Link is made of these parts, each with its own state:
//
//	lifecycle  the State, and the cause of the end
//	Sender     the outgoing path, and the splitting of long messages
//	Receiver   the incoming path, and their joining; its inbox has what is in no ring
//	transport  the control connection, which outlasts each of its sockets, and the rings
//	switcher   the link's own goroutine, which alone changes the path
//	letters    the counts of the first messages, which may go by Mail before there is a path
//
// A link neither dials nor listens: packages node and stream bring it connections.
//
// Locks are taken in this order: lifecycle, Sender, control.Conn, inbox.
package link

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/fastpath"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/wait"
	"github.com/xensock/xensock/ringbuf"
)

// MaxMessage is the length of the longest message.
const MaxMessage = 16 << 20

// ErrNotReady is the answer of TrySend and TryRecv where Send and Recv would wait.
var ErrNotReady = errors.New("link is not ready")

// The reasons for which a link ends. A damaged ring gives ringbuf.ErrCorrupt.
var (
	ErrClosed    = control.ErrClosed
	ErrPeerLost  = control.ErrPeerLost
	ErrTimeout   = errors.New("the peer's guest does not answer")
	ErrProtocol  = frame.ErrProtocol
	ErrNotShared = errors.New("shared memory is required but not to be had")
)

// A Link lasts from before its first connection until its last message has been read.
// One goroutine may use its Sender while another uses its Receiver. Any goroutine may
// call the methods of Link itself.
type Link struct {
	Sender
	Receiver
	life     lifecycle
	switcher switcher
	sleeper  wait.Sleeper
	letters  letters

	cfg   *Config
	hooks Hooks
	fast  *fastpath.FastPath

	// transport is nil until Adopt. It is set with the lifecycle's mutex held.
	transport atomic.Pointer[transport]
	attached  chan struct{} // tells the link's goroutine of it
	dataLost  bool          // set before the link's error is published

	subscribing sync.Once
	unsubscribe func() // set by subscribing
}

// Hooks tell a link's owner what happens to it. Started and Ended may be nil. So may
// the others if the owner attaches a channel of frame.StreamVersion before it uses the link.
type Hooks struct {
	// Started is called as the link stops being Dormant. It must not call the link.
	Started func()
	// Dial runs on a goroutine of its own, if this end is the first to use the link. It
	// must lead to Adopt or GiveUp.
	Dial func()
	// Redial runs on a goroutine of its own when the connection has broken or is in doubt.
	// Its context ends once the link has a sound one. It calls Fail if the peer is gone.
	Redial func(context.Context)
	// Answering reports whether the peer's kernel has taken a call that awaits its process.
	Answering func() bool
	// Ended is called once the link has Ended.
	Ended func()
	// Mail, if set, may carry the first messages.
	Mail Mail
}

// New returns a Dormant link. Errors call the peer by its name. One of a link's two ends
// is the leader: it warns the user of a fault that both ends have, and for a stream it is
// the listener's end.
func New(cfg *Config, name string, leader bool, hooks Hooks) *Link {
	l := &Link{cfg: cfg, hooks: hooks, fast: new(fastpath.FastPath), attached: make(chan struct{}, 1)}
	l.life.init(name)
	l.sleeper.Init(l.fast, cfg.Spin, cfg.Policy.Alarm)
	l.letters.mail = hooks.Mail
	parts := parts{cfg: cfg, life: &l.life, fast: l.fast, sleeper: &l.sleeper}
	l.Sender = Sender{parts: parts, postOrConnect: l.postOrConnect, full: make(chan struct{}, 1), status: Status{Why: "not connected"}}
	l.Receiver = Receiver{parts: parts, inbox: inbox{parts: parts}}
	l.switcher = switcher{
		parts: parts, leader: leader, sender: &l.Sender, inbox: &l.inbox, letters: &l.letters,
		wants: make(chan want), news: make(chan struct{}, 1),
	}
	return l
}

// parts is what all parts of a link refer to. The pointers never change.
type parts struct {
	cfg     *Config
	life    *lifecycle
	fast    *fastpath.FastPath
	sleeper *wait.Sleeper
}

// FastPath returns what C needs to use the rings and the socket directly.
func (l *Link) FastPath() *fastpath.FastPath { return l.fast }

// Sleeper returns the place where a user of Peek or Reserve waits.
func (l *Link) Sleeper() *wait.Sleeper { return &l.sleeper }

// Context ends, with the cause, as soon as the link begins to end.
func (l *Link) Context() context.Context { return l.life.ctx }

// Entered is closed when the link enters the state, and never if the link skips it.
func (l *Link) Entered(state State) <-chan struct{} { return l.life.entered[state] }

// Fail cuts the link, unless it is ending already. The peer is told the cause.
func (l *Link) Fail(cause error) { l.life.fail(cause) }

// KeepOnTCP makes a Dormant link take TCP without offering any pages. If the peer has
// begun to use the link already, its choice stands.
func (l *Link) KeepOnTCP() {
	l.life.mu.Lock()
	defer l.life.mu.Unlock()
	if l.life.state == Dormant {
		l.switcher.want = wantTCP
	}
}

// NoteMapping records that this end has mapped an area of the peer's, which needs no link.
func (l *Link) NoteMapping() { l.switcher.hasMapped.Store(true) }

// Connect has the owner dial, unless the link has started already.
func (l *Link) Connect() {
	l.life.mu.Lock()
	defer l.life.mu.Unlock()
	if l.startLocked() {
		go l.hooks.Dial()
	}
}

// startLocked starts a Dormant link's goroutine, and reports whether the link was Dormant.
func (l *Link) startLocked() bool {
	if l.life.state != Dormant {
		return false
	}
	l.life.enterLocked(Connecting)
	l.fast.Switching.Store(1)
	if l.hooks.Started != nil {
		l.hooks.Started()
	}
	go l.run()
	return true
}

// GiveUp is Fail for a link that has never had a connection. It does nothing to any other.
func (l *Link) GiveUp(cause error) {
	l.life.mu.Lock()
	defer l.life.mu.Unlock()
	l.startLocked()
	if l.life.state == Connecting {
		l.life.fail(cause)
	}
}

// Adopt is called for a connection whose handshake has agreed on the version. It returns
// the link's Conn, which the caller then claims for that connection, or else the cause
// for which the link is ending.
func (l *Link) Adopt(version frame.Version) (*control.Conn, error) {
	l.life.mu.Lock()
	defer l.life.mu.Unlock()
	if l.life.ctx.Err() != nil {
		return nil, context.Cause(l.life.ctx)
	}
	if l.life.state <= Connecting {
		l.startLocked()
		l.life.enterLocked(Negotiating)
		l.transport.Store(newTransport(version, &l.hooks, &l.Sender, &l.Receiver))
		syncx.Notify(l.attached)
	}
	return l.Conn(), nil
}

// Attach gives the link a channel to which there is no rival. The link closes the channel.
func (l *Link) Attach(channel control.Channel, version frame.Version) {
	conn, err := l.Adopt(version)
	if err != nil {
		channel.Close()
		return
	}
	conn.Resume(conn.Choose(0), channel, 0)
}

// run is the link's own goroutine. The link ends when its rounds do.
func (l *Link) run() {
	l.subscribe()
	var cause error
	select {
	case <-l.attached:
		// After an orderly close this is ErrClosed, even if the connection has ended too.
		cause = l.switcher.run(l.transport.Load())
		l.life.fail(cause)
	case <-l.life.ctx.Done():
		cause = context.Cause(l.life.ctx)
	}
	l.letters.finish()
	l.release(cause)
	l.unsubscribe()
	l.fast.Switching.Store(0)
	l.life.enter(Ended)
	if l.hooks.Ended != nil {
		l.hooks.Ended()
	}
}

// subscribe makes the link follow its back ends, and show in the process's status.
func (l *Link) subscribe() {
	l.subscribing.Do(func() { l.unsubscribe = l.cfg.Backends.Join(subscriber{l}) })
}

// release gives everything back. What the peer had sent stays to be received.
func (l *Link) release(cause error) {
	// The mutex orders this after an Adopt that began before the link failed.
	l.life.mu.Lock()
	t := l.transport.Load()
	l.life.mu.Unlock()
	if t != nil {
		ringReadable := !errors.Is(cause, ringbuf.ErrCorrupt) && !errors.Is(cause, grant.ErrLost)
		l.dataLost = t.detach(cause, ringReadable)
		// Closing a channel in shared pages may be slow, so the callers are told first.
		defer t.conn.Close()
	}
	l.life.publish(cause)
	l.fast.WakeRequested.Store(1)
	l.inbox.announceEnd()
	l.sleeper.HintSender()
}

// WaitOpen waits for the link's first path. It fails the link if ctx ends first, and
// returns the cause of a failure without the peer's name.
func (l *Link) WaitOpen(ctx context.Context) error {
	// settleGrace is enough to read frames that have arrived already.
	const settleGrace = time.Second
	cause := l.waitOpen(ctx)
	// Once a leader's first marker has gone, the peer may have opened its end, written
	// and closed. What it wrote must not be lost because this end was slow.
	if cause != nil && l.switcher.leader && !l.failUnlessMarked(cause) {
		grace, cancel := context.WithTimeoutCause(context.Background(), settleGrace, cause)
		defer cancel()
		cause = l.waitOpen(grace)
	}
	if cause != nil {
		l.life.fail(cause)
	}
	return cause
}

func (l *Link) waitOpen(ctx context.Context) (cause error) {
	select {
	case <-l.Entered(Open):
	case <-l.Entered(Ended):
		cause = errors.Unwrap(l.life.err())
	case <-ctx.Done():
		cause = context.Cause(ctx)
	}
	select {
	case <-l.Entered(Open): // even if it has ended since, what the peer wrote can be read
		return nil
	default:
		return cause
	}
}

// Close ends the link in an orderly way: the peer receives all that was sent, and then
// ErrClosed. If ctx ends first, the link is cut.
func (l *Link) Close(ctx context.Context) error {
	l.GiveUp(ErrClosed)
	wants := l.switcher.wants
	for {
		select {
		case wants <- wantClose:
			wants = nil
		case <-l.Entered(Ended):
			if err := l.life.err(); !errors.Is(err, ErrClosed) {
				return err
			}
			return nil
		case <-ctx.Done():
			// Other calls get this cause, and must not take it for the end of their own contexts.
			cause := errors.New("the close was given up")
			if why := context.Cause(ctx); errors.Is(why, ErrTimeout) {
				cause = fmt.Errorf("%w: %w", cause, why)
			}
			l.life.fail(cause)
			return ctx.Err()
		}
	}
}

// Loss returns why a link has Ended, if some of what it sent had not reached the peer's
// machine by then.
func (l *Link) Loss() error {
	if err := l.life.err(); err != nil && l.dataLost && !errors.Is(err, ErrClosed) {
		return err
	}
	return nil
}

// Conn returns the control connection, which is nil until Adopt.
func (l *Link) Conn() *control.Conn {
	if t := l.transport.Load(); t != nil {
		return t.conn
	}
	return nil
}

// Urge raises the peer's alarm, and sets WakeRequested in its end of the link. It does nothing
// if the connection is blocked or is yet to be made, so the caller repeats it while it waits.
func (l *Link) Urge() {
	if l.letters.sent.Load() > 0 {
		l.Connect()
	}
	if conn := l.Conn(); conn != nil {
		conn.SendIfIdle(frame.Wake, nil)
	}
}
