package ntcopy

import (
	"bytes"
	"crypto/rand"
	"testing"
	"time"
)

func TestBothWaysCopyExactly(t *testing.T) {
	from := make([]byte, minTimed+300)
	rand.Read(from)
	for _, bypassing := range []bool{false, true} {
		for offset := range 130 {
			size := minTimed + offset*7%129
			got, want := make([]byte, len(from)), make([]byte, len(from))
			copy(want[offset:], from[3:3+size])
			(&Copier{bypassing: bypassing}).Copy(got[offset:offset+size], from[3:], 1<<20)
			if !bytes.Equal(got, want) {
				t.Fatalf("bypassing %v: %d bytes at %d went wrong", bypassing, size, offset)
			}
		}
	}
}

func TestTheFasterWayIsKept(t *testing.T) {
	var c Copier
	for _, step := range []struct {
		usual, trial time.Duration
		want         bool
	}{{10, 9, false}, {10, 5, true}, {5, 10, true}, {10, 5, false}} {
		for lap := range cycle {
			took := step.usual
			if lap >= settleLap {
				took = step.trial
			}
			c.count(minTimed, took, minTimed)
		}
		if c.bypassing != step.want {
			t.Fatalf("after %+v: %+v", step, c)
		}
	}
}
