//go:build mpi && guests && long

package e2e

import (
	"fmt"
	"strings"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

// isCutByMove waits for the stream to fail, after its dialer has been moved without a drain.
// The stream's own patience is ten minutes.
func (s checkedStream) isCutByMove() {
	s.ends[0].t.Helper()
	s.ends[1].fails(time.Minute, "xsctl migrate")
	// After a FIN, which would pass for the stream's end, the kernel reports a broken pipe instead.
	s.ends[0].fails(time.Minute, "connection reset")
	for _, end := range s.ends {
		if strings.Contains(end.output(), "wrong bytes") {
			end.fatalf("the stream was changed")
		}
	}
}

// undrainedUnderLoad brings vm2 home to its region, and moves it away without a drain while a
// job and a stream run at full speed. It does that a number of times. vm2 starts and ends away.
func (m *migration) undrainedUnderLoad(times int) {
	t, vm1, vm2 := m.t, m.Guests[0], m.Guests[1]
	for i := range times {
		t.Log("undrained under load, time", i+1)
		Check(t, m.away.MigrateTo(m.home.Daemon, m.vm2))
		j := m.startJob(0, "--host vm1,vm2 require_shm=1", traffic, "/nonexistent")
		j.ready()
		s := checkedStream{[2]*daemon{
			startDaemon(t, vm1, fmt.Sprintf("./stream listen :%d flood", 7100+i)),
			startDaemon(t, vm2, fmt.Sprintf("./stream dial %s:%d flood", vm1.Name, 7100+i)),
		}}
		s.hasTaken(onRegion)
		Check(t, m.home.MigrateTo(m.away.Daemon, m.vm2))
		s.isCutByMove()
		j.fails(time.Minute, "xsctl migrate").hadNoWrongByte()
	}
}
