package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/forkmark"
	"github.com/xensock/xensock/internal/pause"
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
	ctx, cancel := l.cfg.patience(l.alive)
	defer cancel()
	addrs := candidates(l.cfg.Self, *l.callee.Load())
	results := make(chan error, len(addrs))
	var failures []string
	for next := 0; len(failures) < len(addrs); {
		var nextTurn <-chan time.Time
		if next < len(addrs) {
			addr := addrs[next]
			go func() { results <- fmt.Errorf("%v: %w", addr, l.dialAddress(ctx, addr)) }()
			next, nextTurn = next+1, time.After(stagger)
		}
		select {
		case <-l.attached:
			return
		case err := <-results:
			failures = append(failures, err.Error())
		case <-nextTurn:
		}
	}
	if len(addrs) == 0 {
		failures = []string{fmt.Sprintf("it listens only at %v, which lead to this machine", l.callee.Load().Addrs)}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.claimed {
		l.fail(fmt.Errorf("%w: %s (if it is running, check if_include, if_exclude, port_min and the firewall)", ErrUnreachable, strings.Join(failures, "; ")))
	}
}

// dialAddress returns only when the address is given up, or is no longer needed.
func (l *Link) dialAddress(ctx context.Context, addr netip.AddrPort) error {
	for hangUps := 0; ; {
		began := time.Now()
		err := l.dialOnce(ctx, addr)
		switch {
		case err == nil:
			// This connection was kept, or another that is about to arrive. If the
			// peer dies before that does, only calling again shows it.
		case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
			if time.Since(began) < strangerTurn {
				hangUps++
			}
			if hangUps > maxHangUps {
				return errors.New("it hangs up")
			}
		case !errors.Is(err, syscall.EHOSTUNREACH) && !errors.Is(err, syscall.ETIMEDOUT) && ctx.Err() == nil:
			// Those two are what a paused guest gives; all else is final.
			if op := new(net.OpError); errors.As(err, &op) {
				return op.Err
			}
			return err
		}
		if !pause.For(ctx, stagger) {
			return fmt.Errorf("no answer within peer_timeout, %v", l.cfg.PeerTimeout)
		}
	}
}

func (l *Link) dialOnce(ctx context.Context, addr netip.AddrPort) error {
	dialer := net.Dialer{Control: forkmark.Control}
	conn, err := dialer.DialContext(ctx, "tcp", addr.String())
	if err != nil {
		return err
	}
	defer conn.Close()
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
