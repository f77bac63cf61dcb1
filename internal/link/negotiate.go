package link

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/link/fastpath"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/ringbuf"
)

// A negotiation is the part of one round in which the two ends try for new rings.
type negotiation struct {
	*transport
	leader    bool
	backends  *pool.Ref
	own, peer proposal
	ringSize  int

	shortages []shortage // this end's failures that may pass
	// refused are pairs whose offer from this end the peer has mapped in vain. They stay open
	// until the round ends, because Xen is slow to take back a grant that is freed while mapped.
	refused []*rings.Pair
}

func (n *negotiation) close() {
	for _, pair := range n.refused {
		pair.Close()
	}
}

// A verdict says whether an end could map the other's offer.
type verdict struct {
	Refusal string `json:"refusal,omitempty"`
	// Elsewhere means that the cause is only that the ends are on two hosts.
	Elsewhere bool `json:"elsewhere,omitempty"`
}

// A fallback is why two ends have no new rings.
type fallback struct {
	why     string
	warning string // this end's part in it, if this end is the one to tell the user
}

// run returns new rings, or the reason that there are none. An error ends the link.
func (n *negotiation) run() (*rings.Pair, fallback, error) {
	if !slices.Contains(n.peer.RingVersions, ringbuf.Version) {
		why := fmt.Sprintf("no ring version in common: %v here, %v there (install the same xensock release on both)", n.own.RingVersions, n.peer.RingVersions)
		return nil, n.explain(why, why), nil
	}
	last := n.explain(n.own.Unavailable, n.peer.Unavailable)
	if last.why == "" {
		last.why = "the two share neither a kernel nor a region"
		if len(n.own.Backends) == 0 || len(n.peer.Backends) == 0 {
			last.why = "the backends parameter allows no shared memory"
		}
	}
	for i, own := range n.own.Backends {
		j := slices.IndexFunc(n.peer.Backends, own.reaches)
		if j < 0 {
			continue
		}
		backend := n.backends.List[i]
		pair := &rings.Pair{Backend: backend, Ref: n.backends.Only(backend), Via: grant.Identity(n.peer.Backends[j]), Size: n.ringSize}
		var err error
		last, err = n.share(pair)
		if err == nil && last.why == "" {
			return pair, last, nil
		}
		if !slices.Contains(n.refused, pair) {
			pair.Close()
		}
		if err != nil {
			return nil, last, err
		}
	}
	return nil, last, nil
}

// share exchanges offers and verdicts for one back end.
func (n *negotiation) share(pair *rings.Pair) (fallback, error) {
	ownOffer, err := n.offer(pair)
	if err != nil {
		ownOffer.Refusal = advice.Explain(err).Error()
	}
	if offerMaySucceed(err) {
		n.shortages = append(n.shortages, shortage{pair.Via, err})
	}
	peerOffer, err := exchange(n.transport, frame.Offer, ownOffer)
	if err != nil || ownOffer.Refusal != "" || peerOffer.Refusal != "" {
		return n.explain(ownOffer.Refusal, peerOffer.Refusal), err
	}
	var own verdict
	mapErr := pair.Accept(n.life.ctx, peerOffer, n.peerDied)
	if mapErr != nil {
		own = verdict{advice.Explain(mapErr).Error(), errors.Is(mapErr, grant.ErrElsewhere)}
	}
	peer, err := exchange(n.transport, frame.Verdict, own)
	if mapErr != nil && !peer.Elsewhere && mapMaySucceed(pair.Via.Kind, mapErr) {
		n.shortages = append(n.shortages, shortage{via: pair.Via})
	}
	if mapErr != nil && peer.Refusal == "" {
		n.refused = append(n.refused, pair)
	}
	n.sender.growthBlocked.Store(own.Refusal != "" || peer.Refusal != "")
	// Without a scope, trying was the only way to find that out, so it is no fault.
	if (own.Elsewhere || peer.Elsewhere) && pair.Via.Scope == [16]byte{} {
		return fallback{why: grant.ErrElsewhere.Error()}, err
	}
	return n.explain(own.Refusal, peer.Refusal), err
}

// trialOffer makes the smallest offer and takes it back.
func (t *transport) trialOffer(backend grant.Backend, via grant.Identity) error {
	pair := &rings.Pair{Backend: backend, Via: via, Size: rings.MinSize}
	defer pair.Close()
	_, err := t.offer(pair)
	return err
}

func (t *transport) offer(pair *rings.Pair) (rings.Offer, error) {
	if admit := t.cfg.Policy.Admit; admit != nil {
		if err := admit(pair.Via); err != nil {
			return rings.Offer{}, err
		}
	}
	// Each switch empties the old ring into the inbox, so a peer could fill memory with them.
	unread := t.inbox.unread()
	if unread > 2*max(frame.Window, t.cfg.RingSize) {
		return rings.Offer{}, fmt.Errorf("%d bytes from earlier paths are still unread (%w)", unread, errUnread)
	}
	if err := fastpath.RegisterBarrier(); err != nil {
		return rings.Offer{}, err
	}
	return pair.Offer(t.rings, t.cfg.Policy.Growth.Budget)
}

// explain joins the two ends' complaints, of which either may be empty.
func (n *negotiation) explain(own, peer string) fallback {
	var reasons []string
	if own != "" {
		reasons = append(reasons, own)
	}
	if peer != "" && peer != own {
		reasons = append(reasons, fmt.Sprintf("%s says: %s", n.life.peer, peer))
	}
	f := fallback{why: strings.Join(reasons, "; ")}
	if peer == "" || n.leader {
		f.warning = own
	}
	return f
}

// peerDied is called by a back end that has seen the peer's process end.
func (t *transport) peerDied(how error) {
	time.AfterFunc(t.cfg.Policy.DeathGrace, func() { t.life.fail(fmt.Errorf("%w: %w", ErrPeerLost, how)) })
}
