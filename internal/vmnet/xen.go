package vmnet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/sys/xen"
)

// A guest's nodes, which docs/contributing/protocol.md describes. Each child of these three is
// claimed by the process that made it.
const (
	portsDir   = "data/xensock-vm/ports"
	callsDir   = "data/xensock-vm/calls"
	answersDir = "data/xensock-vm/answers"

	knocksNode = "/knocks" // below a port
	callIDSize = 12
)

const (
	// A caller repeats its knock every knockInterval, and a listener that hears it
	// changes its port's value. Nothing else tells a killed listener from a busy one.
	knockInterval = 400 * time.Millisecond
	missedKnocks  = 7

	sweepInterval = 10 * time.Second
)

// A xenMedium carries each call in two xenstore nodes. Each end makes one in its
// own directory, which only the other end's domain may write, and that proves
// who is speaking. A knock proves nothing: it only says where to look.
type xenMedium struct {
	backend grant.Backend
	store   *xen.Store
	self    xen.Domain
}

func portPath(port uint16) string               { return fmt.Sprint(portsDir, "/", port) }
func knockName(d xen.Domain, id string) string  { return fmt.Sprint(d, "-", id) }
func inHome(d xen.Domain, path string) string   { return xen.Home(d) + "/" + path }
func dialling(d xen.Domain, port uint16) string { return fmt.Sprint("call ", d, " ", port) }

// absent reports whether a node is missing, which xenstore does not tell from
// forbidden unless one may read its parent.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

var lastSweep atomic.Int64 // a moment

// sweep removes what killed processes of this guest have left. What it cannot
// remove now, a later one will.
func (m xenMedium) sweep() {
	lastSweep.Store(int64(now()))
	for _, dir := range []string{portsDir, callsDir, answersDir} {
		names, _ := m.store.List(dir)
		for _, name := range names {
			_ = m.store.RemoveUnclaimed(dir + "/" + name)
		}
	}
}

func (m xenMedium) dial(ctx context.Context, domain grant.DomainID, port uint16) (*Call, error) {
	if domain > grant.DomainID(xen.MaxDomain) {
		return nil, fmt.Errorf("%w: there is no domain %d, since Xen's IDs end at %d (xl list shows them, in dom0)", syscall.ECONNREFUSED, domain, xen.MaxDomain)
	}
	if now().since(moment(lastSweep.Load())) >= sweepInterval {
		m.sweep()
	}
	peer, id := xen.Domain(domain), rand.Text()[:callIDSize]
	beat, err := m.readPort(peer, port)
	if err != nil {
		return nil, err
	}
	name := knockName(m.self, id)
	w, err := m.newWire(peer, callsDir+"/"+id, answersDir+"/"+name, dialling(peer, port))
	if err != nil {
		return nil, err
	}
	knock := inHome(peer, portPath(port)) + knocksNode + "/" + name
	if err := m.awaitAnswer(ctx, w, port, knock, beat); err != nil {
		_ = m.store.Remove(knock) // it may have gone with its port
		w.Close()
		return nil, err
	}
	return m.newCall(w), nil
}

// readPort returns the value of a listener's node.
func (m xenMedium) readPort(peer xen.Domain, port uint16) (string, error) {
	beat, err := m.store.Read(inHome(peer, portPath(port)))
	if absent(err) || err == nil && beat == "" {
		return "", fmt.Errorf("%w: nothing listens on port %d of domain %d, or this host has no such domain (start the listener first; in its guest, xenstore-read domid prints the ID)", syscall.ECONNREFUSED, port, peer)
	}
	return beat, err
}

func (m xenMedium) awaitAnswer(ctx context.Context, w *xenWire, port uint16, knock, beat string) error {
	for missed := 0; missed < missedKnocks; missed++ {
		// This fails if the port has gone or has too many knocks, which the next look shows.
		_ = m.store.Write(knock, "")
		for again := time.After(knockInterval); again != nil; {
			select {
			case <-ctx.Done():
				return unanswered(ctx, grant.DomainID(w.peer), port)
			case <-w.inbox.changed:
			case <-w.inbox.poll():
			case <-again:
				again = nil
			}
			if value, err := m.store.Read(w.inboxPath); err != nil || value != w.blank {
				return err
			}
		}
		if latest, err := m.readPort(w.peer, port); err != nil {
			return err
		} else if latest != beat {
			beat, missed = latest, -1
		}
	}
	return fmt.Errorf("%w: the listener on port %d of domain %d has shown no sign of life for %v, so it was killed or is paused (start it again, or let it continue)", syscall.ECONNREFUSED, port, w.peer, missedKnocks*knockInterval)
}

func (m xenMedium) newCall(w *xenWire) *Call {
	go w.run()
	return newCall(m.backend, grant.DomainID(w.peer), w, m.attach)
}

// A nodeWatch says when a node may have changed. Wait for changed and for poll.
type nodeWatch struct {
	changed chan struct{}
	cancel  func() error // nil if xenstore refused the watch
}

func (m xenMedium) watch(path string) nodeWatch {
	w := nodeWatch{changed: make(chan struct{}, 1)}
	// A guest's quota is about a hundred watches.
	w.cancel, _ = m.store.Watch(path, w.changed)
	return w
}

func (w nodeWatch) poll() <-chan time.Time {
	if w.cancel != nil {
		return nil
	}
	return time.After(knockInterval / 4)
}

func (w nodeWatch) close() {
	if w.cancel != nil {
		_ = w.cancel() // fails only if xenstore is out of reach
	}
}
