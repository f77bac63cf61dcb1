package syncx

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestStaggerGivesAHeadStartUntilACallReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const headStart = 10 * time.Second
		lasts := []time.Duration{time.Hour, time.Second, time.Minute}
		results := []error{errors.New("slow"), errors.New("quick"), nil}
		began, start := make([]time.Duration, len(lasts)), time.Now()
		errs := Stagger([]int{0, 1, 2}, headStart, func(i int) error {
			began[i] = time.Since(start)
			time.Sleep(lasts[i])
			return results[i]
		})
		if want := []time.Duration{0, headStart, headStart + time.Second}; !slices.Equal(began, want) {
			t.Errorf("the calls began at %v, want %v", began, want)
		}
		if !slices.Equal(errs, results) || time.Since(start) != time.Hour {
			t.Errorf("got %v after %v", errs, time.Since(start))
		}
	})
}
