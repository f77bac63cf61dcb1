package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/modex"
)

// Probe finds out whether a process is still there, without making a link to it. It waits
// for as long as the process's kernel holds the call. It returns an ErrUnreachable if no
// address leads to the process any more, or none has taken a call for PeerTimeout. The
// result means nothing if ctx has ended.
func (n *Node) Probe(ctx context.Context, peer modex.Record) error {
	err := n.probeAddresses(ctx, peer)
	// A process may have called, and left messages, just before it ended.
	if n.hasStarted(peer.Process) {
		return nil
	}
	return err
}

func (n *Node) hasStarted(process modex.Process) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.peers[process]
	if p == nil {
		return false
	}
	select {
	case <-p.Entered(link.Connecting):
		return true
	default:
		return false
	}
}

func (n *Node) probeAddresses(ctx context.Context, peer modex.Record) error {
	addrs := candidates(n.cfg.Self, peer)
	if len(addrs) == 0 {
		// The process may still call this one, so it gets as long as a silent one.
		patience, cancel := n.cfg.WithPeerTimeout(ctx)
		defer cancel()
		<-patience.Done()
		return fmt.Errorf("%w: it has not called within peer_timeout, %v, and listens only at %v (let if_include and if_exclude allow a network between the two guests)",
			ErrUnreachable, n.cfg.PeerTimeout, peer.Addrs)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	errs := syncx.Stagger(addrs, stagger, func(addr netip.AddrPort) error {
		err := n.probeAddress(ctx, addr, peer)
		if err == nil {
			cancel()
		}
		return err
	})
	if slices.Contains(errs, nil) {
		return nil
	}
	return unreachable(addrs, errs, n.cfg.Self.Guest.Same(peer.Guest))
}

// probeAddress returns nil if the process answers, or if this one lacks the means to ask.
func (n *Node) probeAddress(ctx context.Context, addr netip.AddrPort, peer modex.Record) error {
	for hangUps := 0; hangUps <= maxHangUps; hangUps++ {
		conn, err := n.reach(ctx, addr, mayYetCall)
		if advice.Exhausted(err) {
			return nil
		}
		if err != nil {
			return err
		}
		err = n.askForProof(ctx, conn, peer)
		if err == nil || errors.Is(err, handshake.ErrStranger) || errors.Is(err, handshake.ErrWrongProcess) {
			return err
		}
		// A broken connection says nothing about the process, but the next call will.
		if !syncx.Sleep(ctx, stagger) {
			return ctx.Err()
		}
	}
	return errHangsUp
}

// mayYetCall reports whether a process that this one fails to call, with that error, may be alive.
func mayYetCall(err error) bool {
	return !errors.Is(err, syscall.ECONNREFUSED) && !advice.Exhausted(err)
}

// askForProof closes conn. While a stopped process keeps it waiting, the connection's
// keep-alives show whether that process's guest is still there.
func (n *Node) askForProof(ctx context.Context, conn net.Conn, peer modex.Record) error {
	defer n.closeConn(conn)
	if tcp, ok := conn.(*net.TCPConn); ok {
		// A reset leaves no port in TIME_WAIT. If it cannot be set, that is all that is lost.
		_ = tcp.SetLinger(0)
	}
	stop := interruptReads(ctx, conn)
	defer stop()
	return handshake.ProbeRank(conn, peer)
}
