package pool

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/timerfd"
)

// grace is how long a back end stays open for the next user, and how long a
// failure to open it is believed. Opening one costs more than a connection.
const grace = 2 * time.Second

// A Pool shares open back ends among its views.
//
// Its locks are taken in this order: maintaining, a source's opening, the publisher's,
// and mu. No back end is opened, checked or closed under mu, since that may wait for
// xenstore or for a peer. Subscribers are called under none of the locks, so a caller
// may hold a lock of its own around any call.
type Pool struct {
	afterFunc func(time.Duration, func()) timerfd.Timer

	changed   atomic.Bool // a back end is new, or less fit, since subscribers were last told
	publisher publisher

	maintaining sync.Mutex // is held during maintain and expire, and guards hotplug
	hotplug     hotplug

	mu          sync.Mutex // guards the fields below
	handles     []*handle  // every open back end, those of a source in their order
	sources     map[sourceKey]*source
	views       map[*View]struct{}
	subscribers map[Subscriber]struct{}
	watchers    map[chan<- struct{}]struct{}
	departed    peerRows      // the traffic of links that have closed
	timer       timerfd.Timer // runs the next check; nil while the pool is empty
}

// NewForSockets is New for a process that waits for the network in Go. It spends a
// descriptor to keep its checks from slowing those waits.
func NewForSockets() *Pool {
	p := New("")
	p.afterFunc = timerfd.AfterFunc
	return p
}

func runtimeTimer(d time.Duration, f func()) timerfd.Timer { return time.AfterFunc(d, f) }

// New takes the label for the process's status.
func New(label string) *Pool {
	return &Pool{
		afterFunc:   runtimeTimer,
		publisher:   publisher{label: label},
		sources:     map[sourceKey]*source{},
		views:       map[*View]struct{}{},
		subscribers: map[Subscriber]struct{}{},
		watchers:    map[chan<- struct{}]struct{}{},
		departed:    peerRows{},
	}
}

// Close closes the back ends at once. Call it after all views and refs have been closed.
func (p *Pool) Close() { p.expire(0) }

// A handle is an open back end.
type handle struct {
	shm.Driver
	unfit     atomic.Pointer[error] // the worst that Health has said
	published []byte                // under the publisher's lock

	// The pool's mu guards these.
	source *source // nil unless new refs get this back end
	refs   int     // its source counts as one
}

type sourceKey struct {
	kind   shm.Kind
	region string
	share  int64
}

// A source opens the back ends of one kind, for all views with the same options.
type source struct {
	sourceKey
	generation atomic.Uint64 // counts the changes of its back ends, and of err
	opening    sync.Mutex    // is held while its back ends are opened or retired

	// The pool's mu guards these.
	views     int
	idleSince time.Time // when it last lost a view
	err       error     // why a back end is missing
	scanned   time.Time
	rescans   int // that are still due
}

// handlesOf returns the back ends that new refs get from s. The caller holds p.mu.
func (p *Pool) handlesOf(s *source) []*handle {
	return slices.DeleteFunc(slices.Clone(p.handles), func(h *handle) bool { return h.source != s })
}

// scanIfEmpty scans a source that has no back end, unless that has just been tried.
func (p *Pool) scanIfEmpty(s *source) {
	due := func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.handlesOf(s)) == 0 && time.Since(s.scanned) >= grace
	}
	if !due() {
		return
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	// Another scan may have ended meanwhile.
	if due() {
		p.scan(s)
	}
}

// scan opens a source's back ends anew, and keeps those that it has already. The caller
// holds s.opening.
func (p *Pool) scan(s *source) {
	p.mu.Lock()
	known := p.handlesOf(s)
	p.mu.Unlock()
	opened, err := Openers[s.kind](Options{Region: s.region, Share: s.share})
	var found, fresh []*handle
	for _, d := range opened {
		i := slices.IndexFunc(known, func(h *handle) bool { return h.Identity() == d.Identity() })
		if i >= 0 {
			d.Close()
			found = append(found, known[i])
			continue
		}
		h := &handle{Driver: d, refs: 1}
		found = append(found, h)
		fresh = append(fresh, h)
	}
	p.mu.Lock()
	// The order matters, as a source's first back end gives the guest its domain ID.
	others := slices.DeleteFunc(p.handles, func(h *handle) bool { return slices.Contains(found, h) })
	p.handles = slices.Concat(found, others)
	p.mu.Unlock()

	// A drain that began meanwhile either finds the new back ends in the status, or is
	// found here, before any ref has them.
	if len(fresh) > 0 {
		p.publish()
	}
	for _, h := range fresh {
		p.checkHealth(h)
	}

	p.mu.Lock()
	// Links on TCP give the error as their reason, so they must hear of a new one.
	if fmt.Sprint(err) != fmt.Sprint(s.err) {
		s.generation.Add(1)
		p.changed.Store(true)
	}
	s.err = err
	s.scanned = time.Now()
	for _, h := range fresh {
		h.source = s
		s.generation.Add(1)
		p.changed.Store(true)
	}
	retired := p.retireUnfit(s)
	p.mu.Unlock()
	p.release(retired)
}

// checkHealth records what is wrong with a back end. Only a loss replaces an earlier error.
func (p *Pool) checkHealth(h *handle) {
	err := h.Health()
	old := h.unfit.Load()
	worse := old == nil || (errors.Is(err, shm.ErrLost) && !errors.Is(*old, shm.ErrLost))
	if err == nil || !worse {
		return
	}
	// If a scan and a check race here, the next check settles it.
	h.unfit.CompareAndSwap(old, &err)
	p.changed.Store(true)
}

// retireUnfit takes the unfit back ends from a source, and returns them to be released.
// The caller holds s.opening and p.mu.
func (p *Pool) retireUnfit(s *source) (retired []*handle) {
	for _, h := range p.handlesOf(s) {
		if why := h.unfit.Load(); why != nil {
			h.source = nil
			s.err = *why
			s.rescans = maxRescans
			s.generation.Add(1)
			retired = append(retired, h)
		}
	}
	return retired
}

// release drops a reference to each handle, and closes those that have none left. They
// stay listed until they are closed, since a drain waits for them to leave the status.
func (p *Pool) release(handles []*handle) {
	for _, h := range handles {
		p.mu.Lock()
		h.refs--
		last := h.refs == 0
		p.mu.Unlock()
		if last {
			h.Close()
			p.mu.Lock()
			p.handles = slices.DeleteFunc(p.handles, func(other *handle) bool { return other == h })
			p.mu.Unlock()
		}
	}
}
