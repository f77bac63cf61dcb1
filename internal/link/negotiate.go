package link

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/ringbuf"
)

type identity struct {
	Kind   grant.Kind     `json:"kind"`
	Scope  [16]byte       `json:"scope"`
	Domain grant.DomainID `json:"domain"`
}

// A proposal repeats the back ends in every round, as a guest may have moved.
type proposal struct {
	Want         want       `json:"want"`
	Require      bool       `json:"require,omitempty"`
	Fixed        bool       `json:"fixed,omitempty"` // a drain is not to withdraw the rings
	RingVersions []int      `json:"ring_versions"`
	Backends     []identity `json:"backends"`
	Unavailable  string     `json:"lacks,omitempty"`
}

type offer struct {
	Refusal string       `json:"refusal,omitempty"`
	Size    int          `json:"size,omitempty"` // of the ring
	Ticket  grant.Ticket `json:"ticket,omitempty"`
	Proof   []byte       `json:"proof,omitempty"`
}

type verdict struct {
	Refusal string `json:"refusal,omitempty"`
	// Elsewhere means that the cause is only that the ends are on two hosts.
	Elsewhere bool `json:"elsewhere,omitempty"`
}

// trouble is why two ends have no rings.
type trouble struct {
	why  string
	own  string // this end's part in it
	ours bool   // this end is the one to tell the user
}

// blame joins the two ends' complaints, of which one may be empty.
func (l *Link) blame(own, peer string) trouble {
	var parts []string
	if own != "" {
		parts = append(parts, own)
	}
	if peer != "" && peer != own {
		parts = append(parts, fmt.Sprintf("%s says: %s", l.name, peer))
	}
	return trouble{strings.Join(parts, "; "), own, own != "" && (peer == "" || l.leads)}
}

func (l *Link) propose(ref *pool.Ref) proposal {
	p := proposal{Want: l.wanted(), Require: l.cfg.RequireShared, Fixed: l.cfg.fixed(), RingVersions: []int{ringbuf.Version}, Unavailable: ref.Unavailable}
	for _, backend := range ref.List {
		p.Backends = append(p.Backends, identity(backend.Identity()))
	}
	return p
}

// negotiate returns new rings, or the reason that there are none.
func (l *Link) negotiate(ref *pool.Ref, mine, theirs proposal, size int) (*rings, trouble, error) {
	if !slices.Contains(theirs.RingVersions, ringbuf.Version) {
		why := fmt.Sprintf("no ring version in common: %v here, %v there (install the same xensock release on both)", mine.RingVersions, theirs.RingVersions)
		return nil, l.blame(why, why), nil
	}
	last := l.blame(mine.Unavailable, theirs.Unavailable)
	if last.why == "" {
		last.why = "the two share neither a kernel nor a region"
		if len(mine.Backends) == 0 || len(theirs.Backends) == 0 {
			last.why = "the backends parameter allows no shared memory"
		}
	}
	for i, own := range mine.Backends {
		j := slices.IndexFunc(theirs.Backends, func(peer identity) bool { return peer.Kind == own.Kind && peer.Scope == own.Scope })
		if j < 0 {
			continue
		}
		r := &rings{backend: ref.List[i], ref: ref.Only(ref.List[i]), via: grant.Identity(theirs.Backends[j]), size: size}
		var err error
		if last, err = l.share(r); err == nil && last.why == "" {
			return r, last, nil
		}
		r.close()
		if err != nil {
			return nil, last, err
		}
	}
	return nil, last, nil
}

// share fills in r by way of one back end.
func (l *Link) share(r *rings) (trouble, error) {
	mine, err := l.makeOffer(r)
	if err != nil {
		mine.Refusal = advice.Explain(err).Error()
	}
	theirs, err := exchange(l, frameOffer, mine)
	if err != nil || mine.Refusal != "" || theirs.Refusal != "" {
		return l.blame(mine.Refusal, theirs.Refusal), err
	}
	var own verdict
	if err := r.accept(l.alive, theirs, l.peerDied); err != nil {
		own = verdict{advice.Explain(err).Error(), errors.Is(err, grant.ErrElsewhere)}
	}
	other, err := exchange(l, frameVerdict, own)
	l.stunted.Store(own.Refusal != "" || other.Refusal != "")
	// Without a scope, trying was the only way to find that out, and is no trouble.
	if (own.Elsewhere || other.Elsewhere) && r.via.Scope == [16]byte{} {
		return trouble{why: grant.ErrElsewhere.Error()}, err
	}
	return l.blame(own.Refusal, other.Refusal), err
}
