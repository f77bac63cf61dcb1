package relay

import (
	"net/netip"
	"reflect"
	"testing"
	"testing/synctest"
	"time"
)

func TestACandidateIsListedInSessionAndForgottenInSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := candidateTable{byAddr: map[netip.Addr]*candidate{}}
		a := netip.MustParseAddr("192.0.2.1")
		if !table.hear(a) || table.hear(a) || table.neighbours() != nil {
			t.Fatal("want the address added once, and not yet as a neighbour")
		}
		if table.setSession(a, false, nil) || !table.setSession(a, true, nil) {
			t.Error("want a change from the start of a session, but none from a failed call")
		}
		if !table.setSession(a, true, []uint16{80}) || table.setSession(a, true, []uint16{80}) {
			t.Error("want a change from new ports, but none from the same again")
		}
		if got := table.neighbours(); !reflect.DeepEqual(got, []Neighbour{{a, []uint16{80}}}) {
			t.Errorf("the neighbours are %v", got)
		}
		if !table.setSession(a, false, nil) || table.removeIfSilent(a) {
			t.Error("want the session ended, and the address kept")
		}
		time.Sleep(forgetAfter + time.Second)
		if !table.removeIfSilent(a) || !table.hear(a) {
			t.Error("want a silent address forgotten")
		}
	})
}
