package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/handshake"
)

const (
	// The pause between two calls to one address doubles, from the first to the second.
	minRedialPause, maxRedialPause = time.Millisecond, 500 * time.Millisecond
	// An address that hangs up so often in a row, which takes 10 s, counts as a stranger.
	maxRedialHangUps = 28
	// callBackTime is how long a peer has to call again if this end has no way to call it.
	callBackTime = 2 * time.Second
)

// redial calls the link's partner until ctx ends, or until it finds that process gone. The
// kernel of a dead process refuses the first call, so a death shows as soon as the cut does.
// The link's monitor ends the wait for a guest that does not answer.
func (p *Peer) redial(ctx context.Context) {
	known := p.partner.Load()
	addrs := candidates(p.node.cfg.Self, known.record)
	if known.addr.IsValid() {
		others := slices.DeleteFunc(addrs, func(addr netip.AddrPort) bool { return addr == known.addr })
		addrs = slices.Insert(others, 0, known.addr)
	}
	for {
		errs := syncx.Stagger(addrs, stagger, func(addr netip.AddrPort) error {
			err := p.redialAddress(ctx, &partner{known.record, addr})
			// Any other address may lead to another machine.
			if addr == known.addr && ctx.Err() == nil {
				p.failIfGone(addr, err)
			}
			return err
		})
		if len(addrs) == 0 && syncx.Sleep(ctx, callBackTime) {
			p.failIfBroken(func(breakage error) error { return breakage })
		} else if ctx.Err() == nil {
			p.failIfGone(addrs[0], errs[0])
		}
		if !syncx.Sleep(ctx, maxRedialPause) {
			return
		}
	}
}

// redialAddress returns when ctx ends, or with the reason that the partner is not at the address.
func (p *Peer) redialAddress(ctx context.Context, to *partner) error {
	patience := firstPatience
	hangUps := 0
	for pause := minRedialPause; ctx.Err() == nil; pause = min(2*pause, maxRedialPause) {
		began := time.Now()
		err := p.call(ctx, to, &patience)
		switch {
		case isGone(err):
			return err
		case !isHangUp(err) || time.Since(began) >= handshakeTurn:
			hangUps = 0
		case hangUps == maxRedialHangUps:
			return errHangsUp
		default:
			hangUps++
		}
		syncx.Sleep(ctx, pause)
	}
	return ctx.Err()
}

func isGone(err error) bool {
	return isAny(err, syscall.ECONNREFUSED, handshake.ErrStranger, handshake.ErrWrongProcess, control.ErrPeerLost)
}

func (p *Peer) failIfGone(addr netip.AddrPort, err error) {
	p.failIfBroken(func(breakage error) error {
		if errors.Is(err, control.ErrPeerLost) {
			return err
		}
		return fmt.Errorf("%w, and a new call to %v gave: %w", breakage, addr, withoutAddress(err))
	})
}

// failIfBroken ends the link, unless it still has a connection that may bring the peer's last words.
func (p *Peer) failIfBroken(explain func(breakage error) error) {
	conn := p.Conn()
	if conn == nil {
		return
	}
	if breakage := conn.Breakage(); breakage != nil {
		p.Fail(explain(breakage))
	}
}
