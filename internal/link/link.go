// Package link joins two processes. It alone knows how they meet, and which
// path their messages take: rings in shared pages, or the control channel.
//
// Messages arrive exactly once and in order, across every change of path, or
// the link ends with an error. A caller is not trusted until it has proved that
// it knows this process's secret; after that, nonsense on the channel or in the
// pages still only ends that link.
package link

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/modex"
	"github.com/xensock/xensock/ringbuf"
)

// MaxMessage is the length of the longest message.
const MaxMessage = 16 << 20

// ErrNotReady is the answer of TrySend and TryRecv where Send and Recv would wait.
var ErrNotReady = errors.New("link is not ready")

// The reasons for which a link ends. A damaged ring gives ringbuf.ErrCorrupt.
var (
	ErrClosed      = errors.New("closed")
	ErrUnreachable = errors.New("cannot connect")
	ErrPeerLost    = errors.New("the peer is gone")
	ErrTimeout     = errors.New("the peer's guest does not answer")
	ErrProtocol    = errors.New("the peer broke the protocol")
	ErrNotShared   = errors.New("shared memory is required but not to be had")
)

// A Link is the connection to one peer. One goroutine may send while another
// receives; everything else may be called from any.
//
//	dormant -> connecting -> Pending -> Shared <-> TCP
//	                |           |         |         |
//	                +-----------+---------+---------+--> Closed
//
// The first send or the peer's call ends dormancy. From then on one goroutine,
// run, makes every change of path. It never waits for a sender or receiver that
// is between calls.
type Link struct {
	cfg    *Config
	traits *traits
	name   string // of the peer
	leads  bool   // this end decides what only one of the two may

	// These three are zero in the link of a Stream.
	node *Node
	peer modex.Record
	// callee is the peer's record, with its addresses and secret once they are known.
	callee atomic.Pointer[modex.Record]

	port *Port
	sleeper
	leases

	attached chan struct{} // closed once there is a channel
	settled  chan struct{} // closed once there is a path
	control  chan frame    // the peer's steps of a switch
	requests chan request
	grow     chan struct{}
	news     chan struct{} // of the back ends
	done     chan struct{} // closed once everything is released

	// stunted is set while the last offers could not be mapped. Growth is then not
	// tried again and again: Xen is slow to take back grants that end that way.
	stunted atomic.Bool

	// ref is that of the rings, if there are any.
	ref atomic.Pointer[pool.Ref]
	// peerFixed is set if the peer cannot do without rings.
	peerFixed atomic.Bool

	// parting is set once the peer has closed its Stream, though no round may have said so yet.
	parting atomic.Bool

	// alive ends, with the cause, when the link must.
	alive context.Context
	fail  context.CancelCauseFunc

	// end is the length of the peer's Stream, once it has told.
	end atomic.Pointer[uint64]

	receiver receiver // belongs to the receiving goroutine

	// These belong to run.
	want  want
	rings *rings
	tried uint64 // the generation of back ends in which rings were last asked for

	mu       sync.Mutex
	started  bool
	claimed  bool // a connection has been chosen
	wire     wire
	inbox    inbox
	in, out  Path
	status   Status // without the current rings' counts
	err      error  // why the link has ended
	stranded bool   // with data of a Stream still on its way
	liveness *time.Timer
	quiet    time.Duration
}

func newLink(cfg *Config, traits *traits, name string, leads bool) *Link {
	l := &Link{
		cfg:      cfg,
		traits:   traits,
		name:     name,
		leads:    leads,
		port:     new(Port),
		attached: make(chan struct{}),
		settled:  make(chan struct{}),
		control:  make(chan frame, maxStepsAhead),
		requests: make(chan request),
		grow:     make(chan struct{}, 1),
		news:     make(chan struct{}, 1),
		done:     make(chan struct{}),
		status:   Status{Why: "not connected"},
	}
	l.init(cfg.Spin)
	l.alive, l.fail = context.WithCancelCause(context.Background())
	return l
}

// Peer returns the peer's record. If the peer called first, it has no addresses
// and no secret.
func (l *Link) Peer() modex.Record { return l.peer }

// Port returns what C needs to use the rings directly.
func (l *Link) Port() *Port { return l.port }

// Close ends the link in an orderly way: the peer receives all that was sent,
// and then ErrClosed. If ctx ends first, the link is cut.
func (l *Link) Close(ctx context.Context) error {
	l.mu.Lock()
	l.startLocked()
	if !l.claimed {
		l.fail(ErrClosed)
	}
	l.mu.Unlock()
	if err := l.ask(ctx, wantClose); errors.Is(err, ErrClosed) {
		return nil
	} else if err != nil {
		// Other calls get this error, and must not take it for the end of their own contexts.
		cause := errors.New("the close was given up")
		if why := context.Cause(ctx); errors.Is(why, ErrTimeout) {
			cause = fmt.Errorf("%w: %w", cause, why)
		}
		l.fail(cause)
		return err
	}
	return nil
}

// startLocked ends dormancy, and reports whether it was this call that did.
func (l *Link) startLocked() bool {
	if l.started {
		return false
	}
	l.started = true
	l.port.Switching.Store(1)
	l.node.announce(l)
	go l.run()
	return true
}

// run is the link's own goroutine.
func (l *Link) run() {
	leave := func() {}
	if view := l.cfg.View; view != nil {
		leave = view.Join(member{l})
	}
	var cause error
	select {
	case <-l.attached:
		// After an orderly close this is ErrClosed, even if the channel has ended too.
		cause = l.manage()
		l.fail(cause)
	case <-l.alive.Done():
		cause = context.Cause(l.alive)
	}
	l.release(cause)
	leave()
	l.port.Switching.Store(0)
	close(l.done)
}

// release gives everything back. What the peer had sent stays to be received.
func (l *Link) release(cause error) {
	l.stopWriting()
	l.stopReading()
	var saved []byte
	if l.rings != nil && !errors.Is(cause, ringbuf.ErrCorrupt) && !errors.Is(cause, grant.ErrLost) {
		// An error here only cuts the list short, and the link fails anyway.
		saved, _ = saveUnread(&l.port.Reader)
	}

	l.mu.Lock()
	l.inbox.add(saved)
	l.listenTo(nil)
	l.mu.Unlock()
	// Closing pages may clear them, so it is done without the mutex.
	l.rings.close()
	err := l.wrap(cause)

	l.mu.Lock()
	if l.liveness != nil {
		l.liveness.Stop()
	}
	inPages := l.closeWire(cause)
	l.setInPath(Closed)
	l.out = Closed
	l.err = err
	l.port.Urged.Store(1)
	l.notifyReceiver()
	l.hintSender()
	l.mu.Unlock()
	if inPages != nil {
		inPages.Close()
	}
}

func (l *Link) wrap(cause error) error {
	// A busy link finds its ring empty before the view finds out why.
	if errors.Is(cause, ringbuf.ErrCorrupt) {
		if lost := l.ref.Load().LostRegion(); lost != nil {
			return fmt.Errorf("link to %s: %w: %w", l.name, lost, cause)
		}
	}
	return fmt.Errorf("link to %s: %w", l.name, cause)
}
