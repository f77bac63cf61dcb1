package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/sys/forkmark"
	"github.com/xensock/xensock/modex"
)

const (
	// stagger is the head start that each address has on the next.
	stagger = 250 * time.Millisecond
	// maxHangUps is how often to call again a peer that hangs up at once. A hang-up
	// after handshakeTurn or more does not count, because it means that this end was too slow.
	maxHangUps = 3
)

// dial tries the peer's addresses until the link has a connection from either end.
func (p *Peer) dial() {
	self, target := p.node.cfg.Self, *p.target.Load()
	addrs := candidates(self, target)
	if len(addrs) == 0 {
		p.GiveUp(fmt.Errorf("%w: it listens only at %v, which lead to this machine (let if_include and if_exclude allow a network between the two guests)", ErrUnreachable, target.Addrs))
		return
	}
	ctx, cancel := p.node.cfg.WithPeerTimeout(p.Context())
	defer cancel()
	go func() {
		select {
		case <-p.Entered(link.Negotiating):
			cancel()
		case <-ctx.Done():
		}
	}()
	errs := syncx.Stagger(addrs, stagger, func(addr netip.AddrPort) error { return p.dialAddress(ctx, addr) })
	// If the link has got a connection, this does nothing.
	p.GiveUp(unreachable(addrs, errs, self.Guest.Same(target.Guest)))
}

// dialAddress returns only when the address is given up, or is no longer needed.
func (p *Peer) dialAddress(ctx context.Context, addr netip.AddrPort) error {
	// The attempt that the timeout cuts short may say less than an earlier one.
	outcome := errNoAnswer
	hangUps := 0
	for {
		began := time.Now()
		conn, err := connect(ctx, addr)
		if err == nil {
			outcome = errSilent
			err = p.shakeHands(ctx, conn)
		}
		switch {
		case err == nil:
			// This connection was kept, or another that is about to arrive. If the
			// peer dies before that does, only calling again shows it.
		case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
			if time.Since(began) < handshakeTurn {
				hangUps++
			}
			if hangUps > maxHangUps {
				return errHangsUp
			}
		// A paused guest gives the next two. All else is final.
		case errors.Is(err, syscall.EHOSTUNREACH):
			outcome = syscall.EHOSTUNREACH
		case errors.Is(err, syscall.ETIMEDOUT):
			outcome = errNoAnswer
		case ctx.Err() == nil, advice.Exhausted(err):
			return err
		}
		if !syncx.Sleep(ctx, stagger) {
			return fmt.Errorf("%w within peer_timeout, %v", outcome, p.node.cfg.PeerTimeout)
		}
	}
}

func connect(ctx context.Context, addr netip.AddrPort) (conn net.Conn, err error) {
	dialer := net.Dialer{Control: forkmark.Control}
	err = retryShortage(ctx, func() error {
		conn, err = dialer.DialContext(ctx, "tcp", addr.String())
		return err
	})
	return conn, err
}

// shakeHands is the dialer's side of a handshake. It closes conn.
func (p *Peer) shakeHands(ctx context.Context, conn net.Conn) error {
	defer p.node.closeConn(conn)
	stop := interruptReads(ctx, conn)
	defer stop()
	version, err := handshake.DialRank(conn, p.node.cfg.Self, *p.target.Load())
	if err != nil {
		return err
	}
	return p.readDecision(conn, version)
}

// candidates orders the peer's addresses, the likeliest first. In another guest,
// loopback and any address that we hold ourselves, as every docker0 does, would
// lead back to us.
func candidates(self, peer modex.Record) []netip.AddrPort {
	addrs := slices.Clone(peer.Addrs)
	if !self.Guest.Same(peer.Guest) {
		addrs = slices.DeleteFunc(addrs, func(a netip.AddrPort) bool {
			return a.Addr().IsLoopback() || slices.ContainsFunc(self.Addrs, func(own netip.AddrPort) bool { return own.Addr() == a.Addr() })
		})
	}
	slices.SortStableFunc(addrs, func(a, b netip.AddrPort) int { return nearness(self, b.Addr()) - nearness(self, a.Addr()) })
	return addrs
}

// nearness is highest for loopback, then for an address that seems to be on a
// network of ours, then for IPv4.
func nearness(self modex.Record, addr netip.Addr) int {
	if addr.IsLoopback() {
		return 4
	}
	score := 0
	network := netip.PrefixFrom(addr, 64)
	if addr.Is4() {
		score = 1
		network = netip.PrefixFrom(addr, 24)
	}
	if slices.ContainsFunc(self.Addrs, func(own netip.AddrPort) bool { return network.Contains(own.Addr()) }) {
		score += 2
	}
	return score
}
