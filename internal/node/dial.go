package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/modex"
)

const (
	// stagger is the head start that each address has on the next.
	stagger = 250 * time.Millisecond
	// maxHangUps is how often to call again a peer that hangs up at once. A hang-up
	// after handshakeTurn or more does not count, because it means that this end was too slow.
	maxHangUps = 9
)

// dial tries the peer's addresses until the link has a connection from either end.
func (p *Peer) dial() {
	self, target := p.node.cfg.Self, *p.target.Load()
	addrs := candidates(self, target)
	if len(addrs) == 0 {
		p.GiveUp(fmt.Errorf("%w: it listens only at %v, which lead to this machine (let if_include and if_exclude allow a network between the two guests)", ErrUnreachable, target.Addrs))
		return
	}
	ctx, cancel := context.WithCancel(p.Context())
	defer cancel()
	go func() {
		select {
		case <-p.Entered(link.Negotiating):
			cancel()
		case <-ctx.Done():
		}
	}()
	go p.warnOfLongWait(ctx)
	errs := syncx.Stagger(addrs, stagger, func(addr netip.AddrPort) error { return p.dialAddress(ctx, &partner{record: target, addr: addr}) })
	// If the link has got a connection, this does nothing.
	p.giveUp(unreachable(addrs, errs, self.Guest.Same(target.Guest)))
}

// warnOfLongWait tells the user, once, of a peer that is waited for beyond peer_timeout.
func (p *Peer) warnOfLongWait(dialing context.Context) {
	cfg := &p.node.cfg
	ctx, cancel := cfg.WithPeerTimeout(dialing)
	defer cancel()
	<-ctx.Done()
	if dialing.Err() == nil && p.unanswered.Load() > 0 && cfg.Warn != nil {
		cfg.Warn(fmt.Sprintf("still waiting for %s after %v: %v (continue its process if it is stopped; if it is running, leave the wrong address out with if_exclude)",
			p.Record.NameBeside(cfg.Self), cfg.PeerTimeout, errSilent))
	}
}

// dialAddress returns only when the address is given up, or is no longer needed. There is
// no limit to the wait for a process whose kernel takes the calls, as it may be in a debugger.
func (p *Peer) dialAddress(ctx context.Context, to *partner) error {
	patience := firstPatience
	hangUps := 0
	for {
		conn, err := p.node.reach(ctx, to.addr, isPassing)
		if errors.Is(err, errNoAnswer) && ctx.Err() == nil && p.unanswered.Load() > 0 {
			continue // The peer's backlog is full, and an earlier call is still in it.
		}
		if err != nil {
			return err
		}
		began := time.Now()
		err = p.shakeHands(ctx, conn, to, &patience)
		pause := stagger
		switch {
		case err == nil:
			// This connection was kept, or another that is about to arrive. If the
			// peer dies before that does, only calling again shows it.
		case isHangUp(err):
			if time.Since(began) < handshakeTurn {
				hangUps++
			}
			if hangUps > maxHangUps {
				return errHangsUp
			}
			pause = minRedialPause << hangUps
		case !errors.Is(err, errSilent) && !isPassing(err):
			return err
		}
		if !syncx.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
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
