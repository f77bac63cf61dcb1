package node_test

import (
	"encoding/binary"
	"testing"

	. "github.com/xensock/xensock/internal/link"
	. "github.com/xensock/xensock/internal/testkit/linktest"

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
	OnEveryPath(t, func(t *testing.T, via Option, path Path) {
		urging, urged := NewEnd(t, 0, via), NewEnd(t, 1, via)
		a, b := urging.To(urged), urged.To(urging)
		Check(t, Talk(Bounded(t), a, b, 1, 1000))
		ExpectPath(t, path, a, b)
		alarm := Must(urged.Alarm.Descriptor())
		if again := Must(urged.Alarm.Descriptor()); again != alarm {
			t.Fatalf("the node has two alarms, %d and %d", alarm, again)
		}
		urge := func() {
			b.FastPath().WakeRequested.Store(0)
			Eventually(t, "the peer is urged", func() bool {
				a.Urge()
				return b.FastPath().WakeRequested.Load() == 1
			})
		}

		for range 3 {
			urge()
			if n := raisings(alarm); n != 0 {
				t.Fatalf("an alarm that was not armed was raised %d times", n)
			}
			urged.Alarm.Signals.Armed.Store(1)
			urge()
			urge()
			urge()
			if n := raisings(alarm); n != 1 {
				t.Fatalf("an alarm that was armed once was raised %d times", n)
			}
		}
	})
}
