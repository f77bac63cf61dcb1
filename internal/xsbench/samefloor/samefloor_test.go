package samefloor

import (
	"reflect"
	"slices"
	"testing"
)

func TestLevelsCompareOnlyAtOneFloor(t *testing.T) {
	// Contender 1 is 10% slower, but was lucky with the floor more often.
	samples := slices.Concat(
		slices.Repeat([]Sample{{0, 70, 200, 70}}, 20), slices.Repeat([]Sample{{1, 70, 220, 70}}, 90),
		slices.Repeat([]Sample{{0, 250, 500, 250}}, 80), slices.Repeat([]Sample{{1, 250, 550, 250}}, 16),
		// The floor moved; and a floor that only one of them saw.
		slices.Repeat([]Sample{{0, 20, 1, 120}, {1, 120, 1, 20}, {0, 900, 1, 900}}, 100))
	want := []Level{{70, []float64{200, 220}, 20}, {250, []float64{500, 550}, 16}}
	if got := Levels(samples, 2); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
