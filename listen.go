package xensock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/xensock/xensock/internal/base/admission"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/shm/pool"
)

const (
	// DefaultBacklog is what a Backlog of zero stands for.
	DefaultBacklog = 4096

	// When no more handshakes may run, the oldest makes way once it has had this
	// fraction of its time. So callers that stall cannot keep others out.
	leastTurn = 5

	// acceptPause is the wait for descriptors.
	acceptPause = 5 * time.Millisecond
)

// A ListenConfig is Listen with options.
type ListenConfig struct {
	Config
	// Net makes the TCP listener.
	Net net.ListenConfig
	// Backlog is how many ready connections may wait for Accept. Further callers
	// are refused.
	Backlog int
}

// Listen returns a listener whose connections are of type [*Conn]. Handshakes run
// in the background, and Accept sees only those that succeed. ctx has no effect
// on the listener once Listen has returned.
func (lc *ListenConfig) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	l, err := lc.listen(ctx, network, address)
	if err != nil {
		return nil, opError("listen", network, nil, err)
	}
	return l, nil
}

func (lc *ListenConfig) listen(ctx context.Context, network, address string) (*listener, error) {
	l := &listener{network: network, backlog: lc.Backlog}
	if l.backlog < 0 {
		return nil, fmt.Errorf("a Backlog of %d: use a positive number, or 0 for %d", l.backlog, DefaultBacklog)
	} else if l.backlog == 0 {
		l.backlog = DefaultBacklog
	}
	cfg, t, err := prepare(lc.Config, network)
	if err != nil {
		return nil, err
	}
	if network == vmNetwork {
		l.board, err = listenVM(t, address)
	} else {
		l.board, err = listenTCP(ctx, lc.Net, network, address)
	}
	if err != nil {
		t.Release()
		return nil, err
	}
	l.cfg, l.view, l.changed.L = cfg, t.View, &l.mu
	open, stop := context.WithCancel(context.Background())
	l.stop = stop
	l.running.Go(func() { l.takeCalls(open) })
	return l, nil
}

type listener struct {
	cfg     Config
	network string
	backlog int
	board   switchboard
	view    *pool.View
	running sync.WaitGroup
	stop    context.CancelFunc // ends the handshakes

	mu      sync.Mutex
	changed sync.Cond // of ready or closed
	closed  bool
	ready   []*Conn
}

var (
	errListenerClosed = errors.New("the listener was closed before it accepted this connection")
	errBacklog        = errors.New("its backlog is full (it must call Accept sooner, or raise Backlog)")
)

func (l *listener) takeCalls(open context.Context) {
	handshakes := admission.New(l.board.capacity(), l.cfg.HandshakeTimeout/leastTurn)
	for {
		c, err := l.board.next()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause) // the caller waits meanwhile
			continue
		}
		stay, leave := handshakes.Enter(open)
		if open.Err() != nil {
			leave()
			c.hangUp()
			continue
		}
		busy := l.checkBacklog()
		l.running.Go(func() {
			defer leave()
			// A failure is the caller's to report.
			if conn, err := l.answer(stay, c, busy); err == nil {
				l.enqueue(conn)
			}
		})
	}
}

func (l *listener) checkBacklog() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.ready) >= l.backlog {
		return errBacklog
	}
	return nil
}

func (l *listener) enqueue(conn *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ready = append(l.ready, conn)
	l.changed.Signal()
}

func (l *listener) answer(ctx context.Context, c call, busy error) (*Conn, error) {
	ctx, cancel := syncx.WithPeerTimeout(ctx, l.cfg.HandshakeTimeout, context.DeadlineExceeded)
	defer cancel()
	// The connection may outlive the listener, and a device may have come since.
	t, err := l.cfg.terms(l.network, l.view.Another())
	if err != nil {
		c.hangUp()
		return nil, err
	}
	stream, err := c.meeting.Answer(ctx, &t.StreamConfig, busy)
	return c.finish(stream, err)
}

func (l *listener) Accept() (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.ready) == 0 && !l.closed {
		l.changed.Wait()
	}
	if l.closed {
		return nil, opError("accept", l.network, l.Addr(), net.ErrClosed)
	}
	conn := l.ready[0]
	l.ready[0], l.ready = nil, l.ready[1:]
	return conn, nil
}

func (l *listener) Addr() net.Addr { return l.board.Addr() }

// Close resets the connections that were not accepted, and leaves the others.
func (l *listener) Close() error {
	l.mu.Lock()
	again := l.closed
	l.closed = true
	l.stop()
	l.changed.Broadcast()
	l.mu.Unlock()
	if again {
		return opError("close", l.network, l.Addr(), net.ErrClosed)
	}
	err := l.board.Close()
	l.running.Wait()
	for _, conn := range l.ready {
		conn.stream.Abort(errListenerClosed)
	}
	l.view.Close()
	return err
}
