//go:build long

package faults

import (
	"testing"
	"time"
)

// Its stops outlast every timer of a link but PeerTimeout. The longest is a socket's ping, at 15 s.
// They have found these faults, so a sample of the trials would have to keep them:
//   - At a dialer's close, Close took its own stop for the peer's delay.
//   - After a listener's marker, it dropped a connection that Dial had returned.
//   - After a dialer's marker, Dial failed although Accept had succeeded.
func TestEveryFaultAtEveryStep(t *testing.T) { runAll(t, plan(t, 16*time.Second)) }
