package link

import (
	"encoding/binary"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

// raisings reads and resets the count of an alarm.
func raisings(alarm int) uint64 {
	var count [8]byte
	if _, err := unix.Read(alarm, count[:]); err != nil {
		return 0
	}
	return binary.NativeEndian.Uint64(count[:])
}

func TestUrgingRaisesAnArmedAlarmOnce(t *testing.T) {
	onEveryPath(t, func(t *testing.T, via option, path Path) {
		a, b := pair(t, via)
		Check(t, talk(bounded(t), a, b, 1, 1000))
		expectPath(t, path, a, b)
		alarm := Must(b.node.Alarm())
		if again := Must(b.node.Alarm()); again != alarm {
			t.Fatalf("the node has two alarms, %d and %d", alarm, again)
		}
		urge := func() {
			b.Port().Urged.Store(0)
			Eventually(t, "the peer is urged", func() bool {
				a.Urge()
				return b.Port().Urged.Load() == 1
			})
		}

		for range 3 {
			urge()
			if n := raisings(alarm); n != 0 {
				t.Fatalf("an alarm that was not armed was raised %d times", n)
			}
			b.node.Signals().Armed.Store(1)
			urge()
			urge()
			urge()
			if n := raisings(alarm); n != 1 {
				t.Fatalf("an alarm that was armed once was raised %d times", n)
			}
		}
	})
}
