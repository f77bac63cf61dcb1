//go:build long

package faults

import (
	"slices"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

// Its stops outlast every timer of a link but PeerTimeout. The longest is a socket's ping, at 15 s.
// They have found these faults, so a sample of the trials would have to keep them:
//   - At a dialer's close, Close took its own stop for the peer's delay.
//   - After a listener's marker, it dropped a connection that Dial had returned.
//   - After a dialer's marker, Dial failed although Accept had succeeded.
//
// It takes a sample of the trials with a second fault, which TestEverySecondFault has in full.
func TestEveryFaultAtEveryStep(t *testing.T) {
	all := plan(t, 16*time.Second)
	double := slices.DeleteFunc(slices.Clone(all), trial.hasOneFault)
	sample := Sample(t, Sampled, len(double)/4, double)
	runAll(t, slices.DeleteFunc(all, func(tr trial) bool { return !tr.hasOneFault() && !slices.Contains(sample, tr) }))
}

func (tr trial) hasOneFault() bool { return tr.again == "" }
