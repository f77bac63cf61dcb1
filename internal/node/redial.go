package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/handshake"
)

const (
	// pingInterval is the time between two pings on an idle link.
	pingInterval = 5 * time.Second
	// The pause between two calls to one address doubles, from the first to the second.
	minRedialPause, maxRedialPause = time.Millisecond, 500 * time.Millisecond
	// An address that hangs up so quickly and so often in a row, which takes 10 s, counts as a stranger.
	quickHangUp, maxRedialHangUps = 100 * time.Millisecond, 28
	// callBackTime is how long a peer has to call again if this end may have no way to call it.
	// The peer's next ping shows it the cut by then.
	callBackTime = pingInterval + time.Second
	// lastWordsTime is how long a connection in doubt has to bring what an ended peer had sent.
	lastWordsTime = time.Second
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
	} else if len(addrs) == 0 {
		p.awaitCallBack(ctx, errors.New("it has no address that this guest can call"))
		return
	}
	// A firewall may let only the partner's calls pass. Its kernel says goodbye when it dies,
	// whereas whatever cuts connections resets them as a rule.
	_, cause := p.Conn().Trouble()
	if known.inbound && errors.Is(cause, control.ErrHungUp) {
		go p.awaitCallBack(ctx, errNoAnswer)
	}
	var absences atomic.Int32
	syncx.Stagger(addrs, stagger, func(addr netip.AddrPort) error {
		to := &partner{record: known.record, addr: addr}
		absence := p.redialAddress(ctx, to)
		everywhere := int(absences.Add(1)) == len(addrs)
		switch {
		case ctx.Err() != nil:
		case addr == known.addr, everywhere:
			p.confirmDeath(ctx, to, absence)
		case !known.addr.IsValid():
			// This address may lead to another machine, but the rest may never answer.
			p.awaitCallBack(ctx, absence)
		}
		return absence
	})
}

// confirmDeath ends the link to a partner that is not at its address. While the old connection
// is only quiet, the partner may be stopped behind a firewall, and has peer_timeout to show.
func (p *Peer) confirmDeath(ctx context.Context, to *partner, absence error) {
	grace, cancel := p.node.cfg.WithPeerTimeout(ctx)
	defer cancel()
	for ctx.Err() == nil {
		trouble, cause := p.Conn().Trouble()
		if trouble >= control.Stalled || trouble == control.Quiet && grace.Err() != nil {
			p.failFor(cause, absence)
			return
		}
		syncx.Sleep(ctx, lastWordsTime)
		if errors.Is(absence, control.ErrPeerLost) {
			cancel() // it has said so itself
		} else {
			absence = p.redialAddress(ctx, to)
		}
	}
}

// awaitCallBack ends a link whose connection has broken, unless the partner shows life in time.
func (p *Peer) awaitCallBack(ctx context.Context, absence error) {
	for {
		received := p.Status().Shared.Received
		if !syncx.Sleep(ctx, callBackTime) {
			return
		}
		trouble, cause := p.Conn().Trouble()
		alive := p.unanswered.Load() > 0 || p.Status().Shared.Received != received
		if trouble == control.Broken && !alive {
			p.failFor(cause, absence)
			return
		}
	}
}

func (p *Peer) failFor(cause, absence error) {
	if errors.Is(absence, control.ErrPeerLost) {
		p.Fail(absence)
	} else {
		p.Fail(fmt.Errorf("%w, and calling it again failed: %w", cause, absence))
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
		case errors.Is(err, control.ErrPeerLost):
			return err
		case isAny(err, syscall.ECONNREFUSED, handshake.ErrStranger, handshake.ErrWrongProcess):
			return fmt.Errorf("%v: %w", to.addr, withoutAddress(err))
		case !isHangUp(err) || time.Since(began) >= quickHangUp:
			hangUps = 0
		case hangUps == maxRedialHangUps:
			return fmt.Errorf("%v: %w", to.addr, errHangsUp)
		default:
			hangUps++
		}
		syncx.Sleep(ctx, pause)
	}
	return ctx.Err()
}
