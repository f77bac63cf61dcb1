package link

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/forkmark"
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
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			// Out of descriptors, most likely. The caller waits in the backlog.
			time.Sleep(50 * time.Millisecond)
			continue
		}
		if socket, ok := conn.(syscall.Conn); ok {
			forkmark.Socket(socket)
		}
		stay, leave := n.strangers.Enter(n.meeting)
		n.acceptors.Go(func() { n.answer(stay, leave, conn) })
	}
}

// answer takes one call. A failure is the caller's to report: it may be a
// stranger, or a peer that is trying several addresses.
func (n *Node) answer(stay context.Context, leave func(), conn net.Conn) {
	defer conn.Close()
	g := &greeting{conn: conn}
	stranger, cancel := context.WithTimeout(stay, strangerTimeout)
	defer cancel()
	stop := interrupt(stranger, conn)
	peer, err := g.answer(n.cfg.Self)
	inTime := stop()
	if leave(); !inTime || err != nil || peer.Process == n.cfg.Self.Process {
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
