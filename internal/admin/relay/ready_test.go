package relay

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var (
	server   = netip.MustParseAddrPort("192.0.2.2:5201")
	offering = []Neighbour{{server.Addr(), []uint16{server.Port()}}}
)

func TestWhenARelayIsReady(t *testing.T) {
	r := &relay{}
	r.candidates.byAddr = map[netip.Addr]*candidate{}
	if r.hasFoundNeighbours(beaconInterval) || !r.hasFoundNeighbours(beaconRound) {
		t.Error("a lone relay is not ready just after a round of beacons")
	}
	r.NoBeacon = true
	if !r.hasFoundNeighbours(0) {
		t.Error("a relay waits for beacons that it does not hear")
	}
	r.candidates.hear(server.Addr())
	if r.hasFoundNeighbours(beaconRound) || !r.hasFoundNeighbours(maxStart) {
		t.Error("a call that has no answer is not waited for, or is waited for without end")
	}
	r.candidates.setSession(server.Addr(), false, nil)
	if !r.hasFoundNeighbours(0) {
		t.Error("a call that has failed is still waited for")
	}
}

// TestRelay in test/e2e does this with real relays. Here the clock is exact.
func TestHowLongAClientWaits(t *testing.T) {
	const s, never = time.Second, time.Hour
	otherPort := netip.AddrPortFrom(server.Addr(), 80)
	stranger := netip.MustParseAddrPort("192.0.2.3:5201")
	for name, c := range map[string]struct {
		need                   Need
		appears, finds, starts time.Duration // when the relay answers, has the server, and is ready
		took                   time.Duration
		cause                  string
	}{
		"a relay that is ready":    {Need{Wait: 9 * s}, 0, 0, 0, 0, "<nil>"},
		"a relay that is starting": {Need{Wait: 9 * s}, s, 2 * s, 4 * s, 4 * s, "<nil>"},
		"a slow start":             {Need{Wait: 3 * s}, 0, 2 * s, 4 * s, 3 * s, "still looking"},
		"no relay":                 {Need{Wait: 9 * s}, never, 0, 0, launchTime, "no relay"},
		"no relay, and no wait":    {Need{}, never, 0, 0, 0, "no relay"},
		"no neighbour":             {Need{Wait: 9 * s}, 0, never, 0, 0, "has no neighbour"},
		"a late relay":             {Need{Wait: 9 * s, Patient: true}, 5 * s, 8 * s, 6 * s, 8 * s, "<nil>"},
		"a server that is named":   {Need{[]netip.AddrPort{server}, 9 * s, true}, 0, s, 4 * s, s, "<nil>"},
		"another port":             {Need{[]netip.AddrPort{otherPort, server}, 9 * s, true}, 0, 0, 0, 9 * s, "does not offer port 80"},
		"another guest":            {Need{[]netip.AddrPort{server, stranger}, 9 * s, true}, 0, 0, 0, 9 * s, "192.0.2.3 is not a neighbour"},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			err := c.need.await(t.Context(), func(context.Context) (status Status, _ error) {
				now := time.Since(start)
				if now < c.appears {
					return status, ErrAbsent
				}
				if now >= c.finds {
					status.Neighbours = offering
				}
				status.Starting = now < c.starts
				return status, nil
			})
			if took := time.Since(start); took != c.took || !strings.Contains(fmt.Sprint(err), c.cause) {
				t.Errorf("%s: after %v: %v", name, took, err)
			}
		})
	}
}
