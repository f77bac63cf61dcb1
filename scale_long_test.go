//go:build long

package xensock_test

import "testing"

func TestChurnOf100000LeavesNothing(t *testing.T) { churnLeavesNothing(t, 25000) }
