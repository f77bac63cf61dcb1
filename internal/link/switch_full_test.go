//go:build full

package link_test

import "testing"

func Test10000SwitchesLoseNothing(t *testing.T) { switchUnderLoad(t, 10000) }
