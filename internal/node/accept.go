package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/admission"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/sys/forkmark"
	"github.com/xensock/xensock/modex"
)

const (
	// handshakeTimeout is how long a caller has to prove itself, and again to finish the arbitration.
	handshakeTimeout = 10 * time.Second
	// Only maxHandshakes run at once. Further callers wait in the listener's backlog,
	// until the oldest handshake has run for handshakeTurn and is cut off.
	maxHandshakes, handshakeTurn = 256, 2 * time.Second
)

// An acceptor takes a node's incoming connections, with a goroutine for each listener
// and one for each handshake.
type acceptor struct {
	node       *Node
	handshakes *admission.Limiter
	ctx        context.Context // ends when the node takes no more calls
	cancel     context.CancelFunc
	running    sync.WaitGroup

	mu      sync.Mutex // comes before the node's
	closing bool
}

func startAcceptor(n *Node) *acceptor {
	a := &acceptor{node: n, handshakes: admission.New(maxHandshakes, handshakeTurn)}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	for _, listener := range n.cfg.Listeners {
		a.running.Go(func() { a.serve(listener) })
	}
	return a
}

// refuseNewLinks leaves the acceptor to the links that the node has already.
func (a *acceptor) refuseNewLinks() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closing = true
}

func (a *acceptor) close() {
	a.cancel()
	for _, listener := range a.node.cfg.Listeners {
		listener.Close()
	}
	a.running.Wait()
}

func (a *acceptor) serve(listener net.Listener) {
	for {
		conn, err := a.accept(listener)
		if err != nil {
			return
		}
		if socket, ok := conn.(syscall.Conn); ok {
			forkmark.Socket(socket)
		}
		admitted, leave := a.handshakes.Enter(a.ctx)
		a.running.Go(func() { a.answer(admitted, leave, conn) })
	}
}

// accept fails only when the listener is closed. Through other errors, callers wait in
// its backlog.
func (a *acceptor) accept(listener net.Listener) (net.Conn, error) {
	failures := 0
	for {
		conn, err := listener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		// With no free descriptor, accept fails even if nobody is calling.
		if hasCaller(listener) {
			if advice.Exhausted(err) && a.node.spare.release() {
				continue
			}
			failures++
			if warn := a.node.cfg.Warn; failures == shortageRetries && warn != nil {
				warn(fmt.Sprintf("a caller is kept waiting: %v", advice.Explain(err)))
			}
		}
		time.Sleep(shortagePause)
	}
}

// hasCaller reports whether a connection waits in the listener's backlog.
func hasCaller(listener net.Listener) bool {
	socket, ok := listener.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	ready := 0
	// An error means that the listener is closed, which Accept will say.
	_ = raw.Control(func(fd uintptr) {
		ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	})
	return ready > 0
}

// answer takes one connection. It reports no failure, because the caller may be a
// stranger, or a peer that is trying several addresses.
func (a *acceptor) answer(admitted context.Context, leave func(), conn net.Conn) {
	n := a.node
	defer n.closeConn(conn)
	unproved, cancel := context.WithTimeout(admitted, handshakeTimeout)
	defer cancel()
	stop := interruptReads(unproved, conn)
	caller, err := handshake.AcceptRank(conn, n.cfg.Self)
	inTime := stop()
	leave()
	if !inTime || err != nil || caller.Record.Process == n.cfg.Self.Process {
		return
	}
	p := a.peerOf(caller)
	if p == nil {
		_ = refuse(conn, link.ErrClosed)
		return
	}
	with := &partner{record: caller.Record, addr: addressOf(caller.Record, conn), inbound: true}
	arbitration := arbitration{peer: p, conn: conn, version: caller.Version, with: with}
	_ = arbitration.run()
}

// peerOf returns nil for a caller that must not get a new link.
func (a *acceptor) peerOf(caller handshake.Caller) *Peer {
	n := a.node
	a.mu.Lock()
	defer a.mu.Unlock()
	if caller.Redial || a.closing {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.peers[caller.Record.Process]
	}
	record := caller.Record
	record.Addrs = nil
	record.Secret = modex.Secret{}
	return n.Peer(record)
}

// addressOf returns the record's address on the machine from which conn comes, if it has one.
func addressOf(record modex.Record, conn net.Conn) netip.AddrPort {
	remote, ok := conn.RemoteAddr().(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}
	}
	for _, addr := range record.Addrs {
		if addr.Addr().Unmap() == remote.AddrPort().Addr().Unmap() {
			return addr
		}
	}
	return netip.AddrPort{}
}
