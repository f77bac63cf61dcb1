package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

// A relay is ready once it has listened for a whole round of beacons, and has an answer from
// each address that it has called. Before that, a connection to a neighbour could go directly.

const (
	beaconRound = beaconInterval + 2*pollInterval
	// maxStart keeps an address that does not answer from delaying the relay's clients further.
	maxStart = peerTimeout
)

// hasFoundNeighbours reports whether a relay that has served for so long is ready.
func (r *relay) hasFoundNeighbours(served time.Duration) bool {
	heardAll := r.NoBeacon || served >= beaconRound
	return heardAll && r.candidates.allTried() || served >= maxStart
}

func (r *relay) becomeReady() {
	r.ready.Store(true)
	r.Log.Print("ready: the first search for neighbours is over")
	r.OnReady()
}

const (
	// DefaultWait outlasts a relay's start.
	DefaultWait = maxStart + 5*time.Second
	// launchTime is how long a relay that was started just before its client may take to appear.
	launchTime = 2 * time.Second
	// answerTime is the least time that a relay gets to answer.
	answerTime  = 2 * time.Second
	askInterval = 100 * time.Millisecond
)

var errStarting = errors.New("the relay is still looking for its neighbours")

// A Need is what a client wants of this guest's relay before it starts.
type Need struct {
	// Servers must all be relayed. If there are none, any port of any neighbour will do.
	Servers []netip.AddrPort
	// Wait limits the wait. With zero, the relay is asked once.
	Wait time.Duration
	// Patient also waits for what may never come: a relay, a neighbour, or a server. Otherwise,
	// only a relay that is starting is waited for.
	Patient bool
}

// Await returns nil once new connections are relayed as needed, or else why they are not.
func (n Need) Await(ctx context.Context) error { return n.await(ctx, askStatus) }

func (n Need) await(ctx context.Context, ask func(context.Context) (Status, error)) error {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, n.Wait+answerTime)
	defer cancel()
	for {
		status, err := ask(ctx)
		if err == nil {
			err = n.check(status)
		}
		if err == nil || time.Since(start) >= n.patienceWith(err) || !syncx.Sleep(ctx, askInterval) {
			return err
		}
	}
}

// patienceWith returns how long an obstacle is given to pass.
func (n Need) patienceWith(obstacle error) time.Duration {
	switch {
	case n.Patient, errors.Is(obstacle, errStarting):
		return n.Wait
	case errors.Is(obstacle, ErrAbsent):
		return min(n.Wait, launchTime)
	}
	return 0
}

// check returns why a relay does not meet the need. Servers that are named and relayed meet it
// even while the relay is starting.
func (n Need) check(s Status) error {
	var err error
	for _, server := range n.Servers {
		err = cmp.Or(err, s.checkServer(server))
	}
	switch {
	case len(n.Servers) > 0 && err == nil:
		return nil
	case s.Starting:
		return errStarting
	case err != nil:
		return err
	case len(s.Neighbours) == 0:
		return fmt.Errorf("the relay has no neighbour (%s)", neighbourCure)
	case !slices.ContainsFunc(s.Neighbours, func(n Neighbour) bool { return len(n.Ports) > 0 }):
		return fmt.Errorf("no neighbour offers a port (%s)", portCure)
	}
	return nil
}

const (
	neighbourCure = "start xsctl relay in the server's guest; if it runs, this relay's log says what is wrong"
	portCure      = "the server must be listening, its relay must --expose the port, and neither relay may be at --max-connections"
)

func (s Status) checkServer(server netip.AddrPort) error {
	i := slices.IndexFunc(s.Neighbours, func(n Neighbour) bool { return n.Addr == server.Addr() })
	if i < 0 {
		return fmt.Errorf("%v is not a neighbour (%s)", server.Addr(), neighbourCure)
	}
	if !slices.Contains(s.Neighbours[i].Ports, server.Port()) {
		return fmt.Errorf("the neighbour %v does not offer port %d (%s)", server.Addr(), server.Port(), portCure)
	}
	return nil
}
