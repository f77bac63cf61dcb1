//go:build long

package node_test

import (
	"testing"

	"github.com/xensock/xensock/internal/node"
)

func TestSlowHangUpsDoNotEndTheCalling(t *testing.T) { callOneThatHangsUp(t, node.HandshakeTurn) }
