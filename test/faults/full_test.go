//go:build long && full

package faults

import (
	"slices"
	"testing"
	"time"
)

func TestAStopOfAMinuteAtEveryStep(t *testing.T) {
	runAll(t, slices.DeleteFunc(plan(t, time.Minute), func(tr trial) bool { return tr.fault != Stop }))
}

func TestEveryFaultAtEveryStep(t *testing.T) { runAll(t, plan(t, longStop)) }
