package tsc

import (
	"testing"
	"time"
)

// The counter is read inside one pair of clock readings and outside another, so
// an interruption can only widen the bounds.
func TestKHzAgreesWithALongerMeasurement(t *testing.T) {
	outerStart := time.Now()
	first := counter()
	innerStart := time.Now()
	time.Sleep(10 * interval)
	inner := time.Since(innerStart)
	ticks := float64(counter() - first)
	outer := time.Since(outerStart)

	const tolerance = 0.005
	least := ticks / outer.Seconds() / 1000 * (1 - tolerance)
	most := ticks / inner.Seconds() / 1000 * (1 + tolerance)
	if got := float64(KHz()); got == 0 || got < least || got > most {
		t.Errorf("KHz() = %.0f, want %.0f to %.0f", got, least, most)
	}
}
