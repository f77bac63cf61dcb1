package vmnet

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/shm"
	shmxen "github.com/xensock/xensock/internal/shm/xen"
	"github.com/xensock/xensock/internal/sys/xen"
)

// A guest's nodes in xenstore. Each child of these three is claimed by the process that made it.
const (
	portsDir   = "data/xensock-vm/ports"
	callsDir   = "data/xensock-vm/calls"
	answersDir = "data/xensock-vm/answers"

	requestsNode = "/knocks" // below a port
	callIDSize   = 12

	// maxRequests is how many requests diallers leave at one port. Under oxenstored they count
	// against the listener's quota, and those of killed diallers stay until it takes them.
	maxRequests = 2 * Backlog
)

const (
	// A dialler repeats its request every requestInterval, and a listener that hears it
	// changes its port's value. Nothing else tells a killed listener from a busy one.
	requestInterval  = 400 * time.Millisecond
	missedHeartbeats = 7

	// pollInterval is how often a node is read if xenstore has refused to watch it.
	pollInterval  = requestInterval / 4
	sweepInterval = 10 * time.Second
)

// A xenTransport carries each call in two xenstore nodes. Each end makes one in its
// own directory, which only the other end's domain may write, and that proves
// who is speaking. A request proves nothing: it only says where to look.
type xenTransport struct {
	backend *shmxen.Backend
	store   *xen.Store
	self    xen.Domain
}

func portPath(port uint16) string                { return fmt.Sprint(portsDir, "/", port) }
func requestName(d xen.Domain, id string) string { return fmt.Sprint(d, "-", id) }
func inHome(d xen.Domain, path string) string    { return xen.Home(d) + "/" + path }
func dialling(d xen.Domain, port uint16) string  { return fmt.Sprint("call ", d, " ", port) }

var lastSweep atomic.Int64 // a timestamp

// sweep removes what killed processes of this guest have left. What it cannot
// remove now, a later one will.
func (t xenTransport) sweep() {
	lastSweep.Store(int64(now()))
	for _, dir := range []string{portsDir, callsDir, answersDir} {
		names, _ := t.store.List(dir)
		for _, name := range names {
			_ = t.store.RemoveUnclaimed(dir + "/" + name)
		}
	}
}

func (t xenTransport) dial(ctx context.Context, domain shm.DomainID, port uint16) (*Call, error) {
	if domain > shm.DomainID(xen.MaxDomain) {
		return nil, fmt.Errorf("%w: there is no domain %d, since Xen's IDs end at %d (xl list shows them, in dom0)", syscall.ECONNREFUSED, domain, xen.MaxDomain)
	}
	if now().since(timestamp(lastSweep.Load())) >= sweepInterval {
		t.sweep()
	}
	peer := xen.Domain(domain)
	id := rand.Text()[:callIDSize]
	heartbeat, err := t.readPort(peer, port)
	if err != nil {
		return nil, err
	}
	name := requestName(t.self, id)
	s, err := t.newStream(peer, callsDir+"/"+id, answersDir+"/"+name, dialling(peer, port))
	if err != nil {
		return nil, err
	}
	r := request{inHome(peer, portPath(port)) + requestsNode, name}
	if err := t.awaitAnswer(ctx, s, port, r, heartbeat); err != nil {
		_ = t.store.Remove(r.path()) // it may have gone with its port
		s.Close()
		return nil, err
	}
	return t.newCall(s), nil
}

// readPort returns the value of a listener's node.
func (t xenTransport) readPort(peer xen.Domain, port uint16) (string, error) {
	heartbeat, err := t.store.Read(inHome(peer, portPath(port)))
	if xen.Absent(err) || (err == nil && heartbeat == "") {
		return "", fmt.Errorf("%w: nothing listens on port %d of domain %d, or this host has no such domain (start the listener first; in its guest, xenstore-read domid prints the ID)", syscall.ECONNREFUSED, port, peer)
	}
	return heartbeat, err
}

// A request is a dialler's node in a listener's directory.
type request struct{ dir, name string }

func (r request) path() string { return r.dir + "/" + r.name }

// sending keeps this process's diallers from all taking the last place.
var sending sync.Mutex

// send leaves a request if there is room. Otherwise it only writes to the directory, so
// that the listener still hears of a dialler and shows its heartbeat.
func (t xenTransport) send(r request) error {
	sending.Lock()
	defer sending.Unlock()
	waiting, _ := t.store.List(r.dir) // A listener need not allow this.
	if len(waiting) >= maxRequests {
		return t.store.Write(r.dir, "")
	}
	return t.store.Write(r.path(), "")
}

// awaitAnswer repeats a connect request until the listener answers, or its heartbeat stops.
func (t xenTransport) awaitAnswer(ctx context.Context, s *storeStream, port uint16, r request, heartbeat string) error {
	missed := 0
	for missed < missedHeartbeats {
		_ = t.send(r) // It fails if the port has gone, which the next look shows.
		again := time.After(requestInterval)
		for again != nil {
			select {
			case <-ctx.Done():
				return unanswered(ctx, shm.DomainID(s.peer), port)
			case <-s.inbox.Changed:
			case <-s.inbox.Poll(pollInterval):
			case <-again:
				again = nil
			}
			if value, err := t.store.Read(s.inboxPath); err != nil || value != s.blank {
				return err
			}
		}
		latest, err := t.readPort(s.peer, port)
		if err != nil {
			return err
		}
		missed++
		if latest != heartbeat {
			heartbeat = latest
			missed = 0
		}
	}
	return fmt.Errorf("%w: the listener on port %d of domain %d has shown no sign of life for %v, so it was killed or is paused (start it again, or let it continue)", syscall.ECONNREFUSED, port, s.peer, missedHeartbeats*requestInterval)
}

func (t xenTransport) newCall(s *storeStream) *Call {
	go s.run()
	return newCall(t.backend, shm.DomainID(s.peer), s, t.attach)
}

// xenSignals are the events of the joined pages, and a goroutine parked on them.
type xenSignals struct {
	events *shmxen.Events
	death  atomic.Pointer[error]
	closed atomic.Bool
}

func (t xenTransport) attach(c *Channel, own, peer shm.Pages) error {
	s := new(xenSignals)
	// The back end interrupts the events afterwards.
	events, err := t.backend.Join(own, peer, func(why error) {
		why = fmt.Errorf("%w: %w", why, syscall.ECONNRESET)
		s.death.Store(&why)
	})
	if err != nil {
		return err
	}
	s.events = events.(*shmxen.Events)
	c.signals = s
	go func() {
		for !s.closed.Load() {
			if c.serve() {
				runtime.Gosched()
			} else {
				s.events.Park()
			}
		}
	}()
	return nil
}

func (s *xenSignals) notifyPeer()        { s.events.Wake() }
func (s *xenSignals) schedule()          { s.events.Interrupt() }
func (s *xenSignals) moved(direction)    {}
func (s *xenSignals) lag() time.Duration { return 0 }

func (s *xenSignals) peerDeath() error {
	if why := s.death.Load(); why != nil {
		return *why
	}
	return nil
}

func (s *xenSignals) close() {
	s.closed.Store(true)
	_ = s.events.Close() // what it could not return goes with the back end
}
