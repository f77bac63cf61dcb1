package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/neighbour"
	"github.com/xensock/xensock/internal/socket/lane"
)

const (
	// A stream over TCP is probed once it has been idle for streamIdle, and counts as broken
	// once the peer's kernel has not answered for streamSilence.
	streamIdle, streamSilence = 2 * time.Second, 4 * time.Second
	// restoreLimit is how long a link waits for a new stream. It is longer than streamSilence,
	// because the dialer may learn of a break that much later than the acceptor.
	restoreLimit = 6 * time.Second
	// attemptLimit is how long one call may take, so that a second silent drop leaves time for another.
	attemptLimit = 2 * time.Second
	// The pause after a call that has failed doubles from one of these to the other.
	shortestRedial, longestRedial = time.Millisecond, 500 * time.Millisecond
)

// watchStream has the kernel end a stream over TCP whose packets vanish. The probes also keep
// a firewall from forgetting it.
func watchStream(conn neighbour.Conn) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: streamIdle, Interval: time.Second})
	control(tcp, func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(streamSilence.Milliseconds()))
	})
}

// restore returns once the link has a new stream, or has ended. Its lanes are polled meanwhile.
func (l *link) restore(broken error) {
	l.wire.cut()
	ctx, stop := context.WithCancel(l.ctx)
	var polling sync.WaitGroup
	defer polling.Wait()
	defer stop()
	if l.dialled && !l.isNeeded() {
		l.lose(broken)
		return
	}
	polling.Go(func() { l.pollWhileBroken(ctx, broken) })
	var err error
	if l.dialled {
		err = l.redial()
	} else {
		err = l.awaitRedial()
	}
	if err != nil {
		l.lose(fmt.Errorf("%w, and then: %w", broken, err))
		return
	}
	// This makes up for the wake-ups that the old stream has swallowed.
	l.wire.sendWake()
}

// redial calls the peer until it has a stream, or it is clear that there will be none.
func (l *link) redial() error {
	for pause := shortestRedial; ; pause = min(2*pause, longestRedial) {
		hopeless := true
		last := errNoSuchLink
		for _, candidate := range l.hub.links.waysTo(l) {
			last = l.resumeThrough(candidate)
			if last == nil {
				return nil
			}
			hopeless = hopeless && isAny(last, errNoSuchLink, syscall.ECONNREFUSED, neighbour.ErrWrongKey, neighbour.ErrVersion)
		}
		if hopeless || !syncx.Sleep(l.ctx, pause) {
			return last
		}
	}
}

// resumeThrough makes one attempt, through one of the peer's listeners.
func (l *link) resumeThrough(candidate neighbour.Found) error {
	ctx, cancel := context.WithTimeout(l.ctx, attemptLimit)
	defer cancel()
	call, err := candidate.Call(ctx)
	if err != nil {
		return err
	}
	peerReceived, err := l.askToResume(ctx, call)
	if err != nil {
		call.Conn.Close()
		return err
	}
	l.attach(call.Conn, peerReceived)
	return nil
}

func (l *link) askToResume(ctx context.Context, call *neighbour.Call) (peerReceived uint64, _ error) {
	if !samePeer(call, l.peer) {
		return 0, errNoSuchLink
	}
	l.attempts++
	own := l.credentials.sign(stepResume, l.attempts, l.wire.received)
	if err := sendHello(call.Conn, stepResume, own); err != nil {
		return 0, err
	}
	m, err := receiveHello(ctx, call.Conn)
	if err != nil {
		return 0, err
	}
	var peer resumption
	if !m.decodes(stepResumed, &peer) || peer.Attempt != own.Attempt || !l.credentials.verify(stepResumed, peer) {
		return 0, errNoSuchLink
	}
	return peer.Received, nil
}

// attach gives the link a stream, or ends it if the peer's count is impossible.
func (l *link) attach(conn neighbour.Conn, peerReceived uint64) {
	watchStream(conn)
	if err := l.wire.attach(conn, peerReceived); err != nil {
		l.end(lane.Unlinked, err)
	}
}

// A redial is a new stream whose hello the acceptor believes, and has not answered yet.
type redial struct {
	conn  neighbour.Conn
	hello resumption
}

// redials pass such streams to the link's goroutine. Only it knows its count, and only once
// it has stopped reading the old stream.
type redials struct {
	arrived chan struct{} // tells of a change in waiting

	mu      sync.Mutex // guards the fields below
	attempt uint64     // the highest so far
	waiting *redial
	closed  bool
}

var (
	errStaleAttempt = errors.New("the link has had a later stream")
	errRedialled    = errors.New("the peer has found its stream broken")
)

// offerRedial takes over the stream unless it fails. It cuts the present one, of whose end
// the acceptor may not have heard.
func (l *link) offerRedial(call *neighbour.Call, hello resumption) error {
	if !samePeer(call, l.peer) || !l.credentials.verify(stepResume, hello) {
		return errNoSuchLink
	}
	rs := &l.redials
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.closed {
		return errNoSuchLink
	}
	if hello.Attempt <= rs.attempt {
		return errStaleAttempt
	}
	rs.dropLocked()
	rs.attempt = hello.Attempt
	rs.waiting = &redial{call.Conn, hello}
	l.wire.fail(errRedialled)
	syncx.Notify(rs.arrived)
	return nil
}

func (rs *redials) dropLocked() {
	if rs.waiting != nil {
		rs.waiting.conn.Close()
		rs.waiting = nil
	}
}

func (rs *redials) close() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.closed = true
	rs.dropLocked()
}

// awaitRedial is the acceptor's counterpart of redial.
func (l *link) awaitRedial() error {
	for !l.takeRedial() {
		select {
		case <-l.redials.arrived:
		case <-l.ctx.Done():
			return l.ctx.Err()
		}
	}
	return nil
}

// takeRedial holds the lock throughout, so that a later offer cuts the stream that it attaches.
func (l *link) takeRedial() bool {
	rs := &l.redials
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.waiting
	if r == nil {
		return false
	}
	rs.waiting = nil
	own := l.credentials.sign(stepResumed, r.hello.Attempt, l.wire.received)
	if sendHello(r.conn, stepResumed, own) != nil {
		r.conn.Close()
		return false
	}
	l.attach(r.conn, r.hello.Received)
	return true
}
