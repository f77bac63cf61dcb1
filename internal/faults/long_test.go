//go:build long

package faults

import "testing"

func TestEveryFaultAtEveryStep(t *testing.T) { runAll(t, plan(t)) }
