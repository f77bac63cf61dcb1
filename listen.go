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

	// When no more handshakes may run, the oldest is cut off once it has had
	// 1/handshakeTurns of its time. So callers that stall cannot keep others out.
	handshakeTurns = 5

	// acceptPause is the wait after a failed accept, which mostly means a lack of descriptors.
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
	cfg, e, err := prepare(lc.Config, network)
	if err != nil {
		return nil, err
	}
	if network == vmNetwork {
		l.raw, err = listenVM(e, address)
	} else {
		l.raw, err = listenTCP(ctx, lc.Net, network, address)
	}
	if err != nil {
		e.Release()
		return nil, err
	}
	l.cfg = cfg
	l.view = e.view
	l.changed.L = &l.mu
	open, stop := context.WithCancel(context.Background())
	l.stop = stop
	l.running.Go(func() { l.acceptAll(open) })
	return l, nil
}

type listener struct {
	cfg     Config
	network string
	backlog int
	raw     rawListener
	view    *pool.View
	running sync.WaitGroup
	stop    context.CancelFunc // ends the handshakes

	mu      sync.Mutex
	changed sync.Cond // signals a change of ready or closed
	closed  bool
	ready   []*Conn
}

var (
	errListenerClosed = errors.New("the listener was closed before it accepted this connection")
	errBacklog        = errors.New("its backlog is full (it must call Accept sooner, or raise Backlog)")
)

func (l *listener) acceptAll(open context.Context) {
	handshakes := admission.New(l.raw.maxHandshakes(), l.cfg.HandshakeTimeout/handshakeTurns)
	for {
		c, err := l.raw.accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause) // the caller waits meanwhile
			continue
		}
		admitted, leave := handshakes.Enter(open)
		if open.Err() != nil {
			leave()
			c.close()
			continue
		}
		refusal := l.checkBacklog()
		l.running.Go(func() {
			defer leave()
			// A failure is the caller's to report.
			if conn, err := l.answer(admitted, c, refusal); err == nil {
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

func (l *listener) answer(ctx context.Context, c rawConn, refusal error) (*Conn, error) {
	ctx, cancel := syncx.WithPeerTimeout(ctx, l.cfg.HandshakeTimeout, context.DeadlineExceeded)
	defer cancel()
	// The connection may outlive the listener, and a device may have come since.
	e, err := l.cfg.newEndpoint(l.network, l.view.Another())
	if err != nil {
		c.close()
		return nil, err
	}
	s, err := c.Accept(ctx, &e.Config, refusal)
	return c.finish(s, err)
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
	l.ready[0] = nil
	l.ready = l.ready[1:]
	return conn, nil
}

func (l *listener) Addr() net.Addr { return l.raw.Addr() }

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
	err := l.raw.Close()
	l.running.Wait()
	for _, conn := range l.ready {
		conn.stream.Abort(errListenerClosed)
	}
	l.view.Close()
	return err
}
