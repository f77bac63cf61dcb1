package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/sys/forkmark"
)

const (
	// strangerTimeout is how long a caller has to prove itself.
	strangerTimeout = 10 * time.Second
	// maxStrangers may be at it at once. Others wait in the listener's backlog,
	// until the oldest has had strangerTurn.
	maxStrangers, strangerTurn = 256, 2 * time.Second
)

func (n *Node) accept(listener net.Listener) {
	for {
		conn, err := n.nextCall(listener)
		if err != nil {
			return
		}
		if socket, ok := conn.(syscall.Conn); ok {
			forkmark.Socket(socket)
		}
		stay, leave := n.strangers.Enter(n.meeting)
		n.acceptors.Go(func() { n.answer(stay, leave, conn) })
	}
}

// nextCall fails only when the listener is closed. Through other errors, callers
// wait in its backlog.
func (n *Node) nextCall(listener net.Listener) (net.Conn, error) {
	for failures := 0; ; {
		conn, err := listener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		// With no free descriptor, accept fails even if nobody is calling.
		if hasCaller(listener) {
			if advice.Exhausted(err) && n.spare.release() {
				continue
			}
			failures++
			if warn := n.cfg.Warn; failures == shortageRetries && warn != nil {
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

// answer takes one call. A failure is the caller's to report: it may be a
// stranger, or a peer that is trying several addresses.
func (n *Node) answer(stay context.Context, leave func(), conn net.Conn) {
	defer n.hangUp(conn)
	g := &greeting{conn: conn}
	stranger, cancel := context.WithTimeout(stay, strangerTimeout)
	defer cancel()
	stop := interrupt(stranger, conn)
	peer, err := g.answer(n.cfg.Self)
	inTime := stop()
	leave()
	if !inTime || err != nil || peer.Process == n.cfg.Self.Process {
		return
	}

	l := n.Link(peer)
	if l.leads {
		_ = l.choose(conn)
	} else if err := say(conn, byte(choiceYours)); err == nil {
		waiting, cancel := n.cfg.patience(n.meeting)
		defer cancel()
		defer interrupt(waiting, conn)()
		_ = l.obey(conn)
	}
}
