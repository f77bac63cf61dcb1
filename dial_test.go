package xensock

import (
	"strings"
	"testing"
	"time"
)

func TestPlainTCPServerIsNoSuspectOnTheVMNetwork(t *testing.T) {
	for network, suspected := range map[string]bool{"tcp": true, vmNetwork: false} {
		if err := noHandshake(network, time.Second); strings.Contains(err.Error(), "TCP") != suspected {
			t.Errorf("on %s: %v", network, err)
		}
	}
}
