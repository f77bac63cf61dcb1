package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/sys/forkmark"
)

const (
	// firstPatience is how long a first call waits for the peer's process. Such a wait must end,
	// because a proxy may have swallowed the call. Each one is twice as long as the last,
	// because a stopped process keeps every call in its backlog.
	firstPatience = 5 * time.Second
	// kernelTimeout is how long the peer's kernel may leave a call's packets unanswered.
	kernelTimeout = 4 * time.Second
)

// dialer makes connections that end by themselves unless the peer's kernel keeps answering.
var dialer = net.Dialer{
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: kernelTimeout / 2, Interval: kernelTimeout / 4},
	Control: func(network, address string, raw syscall.RawConn) error {
		var optionErr error
		err := raw.Control(func(fd uintptr) {
			optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(kernelTimeout.Milliseconds()))
		})
		return errors.Join(err, optionErr, forkmark.Control(network, address, raw))
	},
}

// call offers the link one new connection. It returns nil if that was kept, or dropped for
// another, and errSilent after it has used up and doubled its patience.
func (p *Peer) call(ctx context.Context, to *partner, patience *time.Duration) error {
	conn, err := connect(ctx, to.addr)
	if err != nil {
		return err
	}
	return p.shakeHands(ctx, conn, to, patience)
}

// reach gives the kernel at an address peer_timeout to take a call. It calls again after
// each error that may pass.
func (n *Node) reach(ctx context.Context, addr netip.AddrPort, mayPass func(error) bool) (net.Conn, error) {
	ctx, cancel := n.cfg.WithPeerTimeout(ctx)
	defer cancel()
	// The attempt that the timeout cuts short may say less than an earlier one.
	outcome := errNoAnswer
	for {
		conn, err := connect(ctx, addr)
		if err == nil || advice.Exhausted(err) || ctx.Err() == nil && !mayPass(err) {
			return conn, err
		}
		errno, isErrno := errors.AsType[syscall.Errno](err)
		if isErrno && errno != syscall.ETIMEDOUT {
			outcome = errno
		} else if errors.Is(err, errRejected) {
			outcome = err
		}
		if !syncx.Sleep(ctx, stagger) {
			return nil, fmt.Errorf("%w within peer_timeout, %v", outcome, n.cfg.PeerTimeout)
		}
	}
}

// isPassing reports whether a paused guest or a cut gives the error.
func isPassing(err error) bool {
	return isHangUp(err) || isAny(err, syscall.EHOSTUNREACH, syscall.ETIMEDOUT)
}

// shakeHands is call for a connection that has been made. It takes over conn.
func (p *Peer) shakeHands(ctx context.Context, conn net.Conn, to *partner, patience *time.Duration) error {
	// What answers at any other address says nothing about the partner's guest.
	known := p.partner.Load()
	showsLife := known == nil || !known.addr.IsValid() || known.addr == to.addr
	if showsLife {
		p.unanswered.Add(1)
		defer p.unanswered.Add(-1)
	}
	version, err := p.greet(ctx, conn, to, *patience)
	if showsLife && errors.Is(err, os.ErrDeadlineExceeded) {
		p.holdCall(ctx, conn)
	} else {
		defer p.node.closeConn(conn)
	}
	// The arbitration goes on without ctx, which its own success may end.
	if err == nil {
		a := arbitration{peer: p, conn: conn, version: version, with: to}
		err = a.run()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		*patience *= 2
		return errSilent
	}
	return err
}

// greet runs the dialer's handshake. The deadline that it sets holds for the arbitration too.
func (p *Peer) greet(ctx context.Context, conn net.Conn, to *partner, patience time.Duration) (frame.Version, error) {
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return 0, err
	}
	stop := interruptReads(ctx, conn)
	version, err := handshake.DialRank(conn, p.node.cfg.Self, to.record, p.Conn() != nil)
	if !stop() {
		return 0, ctx.Err()
	}
	return version, err
}

// holdCall keeps a call that has had no answer open, until it gets one, fails, or ctx ends. Once
// the backlog of a stopped process is full, only such a call shows that its guest is still there.
func (p *Peer) holdCall(ctx context.Context, conn net.Conn) {
	p.unanswered.Add(1)
	go func() {
		defer p.unanswered.Add(-1)
		_ = conn.SetDeadline(time.Time{}) // if this fails, so does the read
		stop := interruptReads(ctx, conn)
		_, err := conn.Read(make([]byte, 1))
		stop()
		p.node.closeConn(conn)
		if err == nil {
			// The process runs again, but a call that has met its full backlog is yet to try again.
			syncx.Sleep(ctx, kernelTimeout)
		}
	}()
}

// interruptReads ends conn's reads when ctx ends, until the result is called. The socket
// stays open, because the link may have kept it by then.
func interruptReads(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) })
}

func isHangUp(err error) bool {
	return isAny(err, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE)
}

func isAny(err error, causes ...error) bool {
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}
