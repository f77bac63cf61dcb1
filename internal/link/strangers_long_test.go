//go:build long

package link

import "testing"

func TestSlowHangUpsDoNotEndTheCalling(t *testing.T) { callOneThatHangsUp(t, strangerTurn) }
