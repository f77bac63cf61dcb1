package link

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
	"github.com/xensock/xensock/internal/sys/forkmark"
	"github.com/xensock/xensock/modex"
)

const (
	// stagger is the head start that each address has on the next.
	stagger = 250 * time.Millisecond
	// maxHangUps is how often to call again a peer that hangs up at once. One that
	// takes strangerTurn or more has only tired of a caller that was not running.
	maxHangUps = 3
)

// connectLocked begins to dial, unless the link has begun already.
func (l *Link) connectLocked() {
	if l.startLocked() {
		go l.dial()
	}
}

// dial tries the peer's addresses until the link has a channel from either end.
func (l *Link) dial() {
	err := l.dialAll(*l.callee.Load())
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.claimed {
		l.fail(err)
	}
}

// dialAll returns nil only once the link has a channel.
func (l *Link) dialAll(peer modex.Record) error {
	addrs := candidates(l.cfg.Self, peer)
	if len(addrs) == 0 {
		return fmt.Errorf("%w: it listens only at %v, which lead to this machine (let if_include and if_exclude allow a network between the two guests)", ErrUnreachable, peer.Addrs)
	}
	ctx, cancel := l.cfg.patience(l.alive)
	defer cancel()
	results := make(chan dialFailure, len(addrs))
	var failures []dialFailure
	for next := 0; len(failures) < len(addrs); {
		var nextTurn <-chan time.Time
		if next < len(addrs) {
			addr := addrs[next]
			go func() { results <- dialFailure{addr, l.dialAddress(ctx, addr)} }()
			next, nextTurn = next+1, time.After(stagger)
		}
		select {
		case <-l.attached:
			return nil
		case failure := <-results:
			failures = append(failures, failure)
		case <-nextTurn:
		}
	}
	return unreachable(failures, l.cfg.Self.Guest.Same(peer.Guest))
}

// dialAddress returns only when the address is given up, or is no longer needed.
func (l *Link) dialAddress(ctx context.Context, addr netip.AddrPort) error {
	// The attempt that the timeout cuts short may say less than an earlier one.
	outcome := errNoAnswer
	for hangUps := 0; ; {
		began := time.Now()
		conn, err := connect(ctx, addr)
		if err == nil {
			outcome = errSilent
			err = l.call(ctx, conn)
		}
		switch {
		case err == nil:
			// This connection was kept, or another that is about to arrive. If the
			// peer dies before that does, only calling again shows it.
		case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
			if time.Since(began) < strangerTurn {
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
			return fmt.Errorf("%w within peer_timeout, %v", outcome, l.cfg.PeerTimeout)
		}
	}
}

func connect(ctx context.Context, addr netip.AddrPort) (conn net.Conn, err error) {
	dialer := net.Dialer{Control: forkmark.Control}
	err = outlastShortage(ctx, func() error {
		conn, err = dialer.DialContext(ctx, "tcp", addr.String())
		return err
	})
	return conn, err
}

// call is the dialer's side of a handshake. It closes conn.
func (l *Link) call(ctx context.Context, conn net.Conn) error {
	defer l.node.hangUp(conn)
	defer interrupt(ctx, conn)()
	g := &greeting{conn: conn}
	if err := g.call(l.cfg.Self, *l.callee.Load()); err != nil {
		return err
	}
	return l.obey(conn)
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
	score, bits := 0, 64
	if addr.Is4() {
		score, bits = 1, 24
	}
	network := netip.PrefixFrom(addr, bits)
	if slices.ContainsFunc(self.Addrs, func(own netip.AddrPort) bool { return network.Contains(own.Addr()) }) {
		score += 2
	}
	return score
}
