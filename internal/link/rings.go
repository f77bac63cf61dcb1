package link

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/backends"
	"github.com/xensock/xensock/ringbuf"
)

const (
	// MinRingSize is the smallest ring that a link uses.
	MinRingSize = grant.PageSize
	// firstRingSize is small so that cost follows the peers that are talking.
	firstRingSize = 16 << 10
	// A Stream's ring grows by this factor at a time, as a server may have thousands.
	streamGrowth = 8
)

// Each end's offer is one page of state and then its sending ring. The end of
// that page is left to the back end.
const (
	proofSize    = 16 // a random value, at the start
	writerOffset = 1 * ringbuf.StateSize
	readerOffset = 2 * ringbuf.StateSize
	ringOffset   = grant.PageSize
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
	Lacks        string     `json:"lacks,omitempty"`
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

// rings are the two offers of one round.
type rings struct {
	backend   grant.Backend
	loan      *backends.Loan // keeps it open
	via       grant.Identity // the peer's
	own, peer grant.Pages
	events    grant.Events // nil if the back end has none
	in, out   ringbuf.Memory
	size      int  // of the sending ring
	ample     bool // and whether ampleRings counts it
	why       string
}

// close gives up this end's holds. A peer that is only paused keeps its own.
func (r *rings) close() {
	if r == nil {
		return
	}
	if r.ample {
		r.ample = false
		ampleRings.Add(-1)
	}
	for _, part := range []io.Closer{r.events, r.own, r.peer} {
		if part != nil {
			part.Close()
		}
	}
	r.loan.Close()
	r.loan = nil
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

func (l *Link) propose(loan *backends.Loan) proposal {
	p := proposal{Want: l.wanted(), Require: l.cfg.RequireShared, Fixed: l.cfg.fixed(), RingVersions: []int{ringbuf.Version}, Lacks: loan.Lacks}
	for _, backend := range loan.List {
		p.Backends = append(p.Backends, identity(backend.Identity()))
	}
	return p
}

// negotiate returns new rings, or the reason that there are none.
func (l *Link) negotiate(loan *backends.Loan, mine, theirs proposal) (*rings, trouble, error) {
	if !slices.Contains(theirs.RingVersions, ringbuf.Version) {
		why := fmt.Sprintf("no ring version in common: %v here, %v there (install the same xensock release on both)", mine.RingVersions, theirs.RingVersions)
		return nil, l.blame(why, why), nil
	}
	last := l.blame(mine.Lacks, theirs.Lacks)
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
		r := &rings{backend: loan.List[i], loan: loan.Only(loan.List[i]), via: grant.Identity(theirs.Backends[j])}
		var err error
		if last, err = l.share(r); err == nil && last.why == "" {
			return r, last, nil
		}
		if r.close(); err != nil {
			return nil, last, err
		}
	}
	return nil, last, nil
}

// share fills in r by way of one back end.
func (l *Link) share(r *rings) (trouble, error) {
	mine, err := l.makeOffer(r)
	if err != nil {
		mine.Refusal = err.Error()
	}
	theirs, err := exchange(l, frameOffer, mine)
	if err != nil || mine.Refusal != "" || theirs.Refusal != "" {
		return l.blame(mine.Refusal, theirs.Refusal), err
	}
	var own verdict
	if err := r.accept(l.alive, theirs, l.peerDied); err != nil {
		own = verdict{err.Error(), errors.Is(err, grant.ErrElsewhere)}
	}
	other, err := exchange(l, frameVerdict, own)
	l.stunted.Store(own.Refusal != "" || other.Refusal != "")
	// Without a scope, trying was the only way to find that out, and is no trouble.
	if (own.Elsewhere || other.Elsewhere) && r.via.Scope == [16]byte{} {
		return trouble{why: grant.ErrElsewhere.Error()}, err
	}
	return l.blame(own.Refusal, other.Refusal), err
}

// lastWords is how long a Stream's channel has to bring what its dead peer had
// sent: its end, or the marker that leads to its last ring.
const lastWords = time.Second

func (l *Link) peerDied(how error) {
	cause := fmt.Errorf("%w: %w", ErrPeerLost, how)
	if l.node != nil {
		l.fail(cause)
	} else {
		time.AfterFunc(lastWords, func() { l.fail(cause) })
	}
}

// allowGrowth needs the link's mutex.
func (l *Link) allowGrowth() {
	var may uint32
	if l.port.Writer.Size() < l.cfg.RingSize && !l.stunted.Load() {
		may = 1
	}
	l.port.MayGrow.Store(may)
}

// ringSize is the size of sending ring to try for.
func (l *Link) ringSize(backend grant.Backend) int {
	size := min(firstRingSize, l.cfg.RingSize)
	if l.rings == nil {
		return size
	}
	if l.port.MayGrow.Load() == 1 {
		return l.rings.size
	}
	space := backend.Space()
	if size = l.cfg.RingSize; l.node == nil {
		size = min(size, streamGrowth*l.rings.size)
	}
	for size > l.rings.size && !l.affords(space, size) {
		size /= 2
	}
	return size
}

// A ring that outgrows a core's own cache is faster still, but only a rank's first
// few busy links get one, and only from a quarter of the space.
const ampleRingSize, maxAmpleRings = 256 << 10, 8

// ampleRings counts this process's rings above ampleRingSize.
var ampleRings atomic.Int32

func (l *Link) ample(size int) bool { return l.node != nil && size > ampleRingSize }

func (l *Link) affords(space grant.Space, size int) bool {
	if l.ample(size) {
		return ampleRings.Load() < maxAmpleRings && space.Free-int64(size) >= space.Total-space.Total/4
	}
	return leavesHalf(space, size)
}

// leavesHalf is the rule for growth, for the sake of links that do not exist yet.
func leavesHalf(space grant.Space, size int) bool { return space.Free-int64(size) >= space.Total/2 }

func (l *Link) makeOffer(r *rings) (offer, error) {
	if admit := l.cfg.admit; admit != nil {
		if err := admit(r.via); err != nil {
			return offer{}, err
		}
	}
	if err := l.checkBacklog(); err != nil {
		return offer{}, err
	}
	if err := registerMembarrier(); err != nil {
		return offer{}, err
	}
	least := MinRingSize
	if l.rings != nil {
		least = l.rings.size
	}
	r.why = fmt.Sprintf("the two share pages through the %v back end", r.backend.Identity().Kind)
	for r.size = l.ringSize(r.backend); ; r.size /= 2 {
		pages, ticket, err := r.backend.Offer(r.via, ringOffset+r.size)
		if errors.Is(err, grant.ErrNoSpace) && r.size > least {
			continue
		} else if err != nil {
			return offer{}, err
		}
		// Other links may have grown since ringSize looked.
		if l.rings != nil && r.size > least && !leavesHalf(r.backend.Space(), 0) {
			pages.Close()
			continue
		}
		if r.own, r.ample = pages, l.ample(r.size); r.ample {
			ampleRings.Add(1)
		}
		proof := make([]byte, proofSize)
		rand.Read(proof)
		copy(pages.Bytes(), proof)
		return offer{Size: r.size, Ticket: ticket, Proof: proof}, nil
	}
}

// An asker is a back end whose Map waits for the peer's process.
type asker interface {
	MapContext(context.Context, grant.Identity, grant.Ticket, int) (grant.Pages, error)
}

func (r *rings) mapOffer(ctx context.Context, o offer) (grant.Pages, error) {
	if a, ok := r.backend.(asker); ok {
		return a.MapContext(ctx, r.via, o.Ticket, ringOffset+o.Size)
	}
	return r.backend.Map(r.via, o.Ticket, ringOffset+o.Size)
}

// accept maps the peer's offer, and checks that it is the very pages meant.
func (r *rings) accept(ctx context.Context, o offer, gone func(error)) error {
	if err := ringbuf.CheckSize(o.Size); err != nil || o.Size < MinRingSize {
		return fmt.Errorf("the peer offers a ring of %d bytes, which is no valid size", o.Size)
	}
	if len(o.Proof) != proofSize || bytes.HasPrefix(r.own.Bytes(), o.Proof) {
		return errors.New("the peer's offer has no random value of its own")
	}
	pages, err := r.mapOffer(ctx, o)
	if err != nil {
		return fmt.Errorf("cannot map the peer's pages: %w", err)
	}
	r.peer = pages
	own, other := r.own.Bytes(), pages.Bytes()
	if !bytes.Equal(other[:proofSize], o.Proof) {
		return fmt.Errorf("%w: the %v back end's pages are not the peer's (was the region or the guest copied?)", grant.ErrElsewhere, r.via.Kind)
	}
	r.out = ringbuf.Memory{Data: own[ringOffset:], Writer: own[writerOffset:], Reader: other[readerOffset:]}
	r.in = ringbuf.Memory{Data: other[ringOffset:], Writer: other[writerOffset:], Reader: own[readerOffset:]}
	// This also publishes the reader's position, before the peer may look at it.
	if err := errors.Join(new(ringbuf.Writer).Init(r.out), new(ringbuf.Reader).Init(r.in)); err != nil {
		return err
	}
	if notifier, ok := r.backend.(grant.Notifier); ok {
		r.events, err = notifier.Join(r.own, r.peer, gone)
	}
	return err
}
