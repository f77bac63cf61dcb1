//go:build long

package faults

import (
	"slices"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
)

// longStop outlasts every timer of a link but PeerTimeout. The longest is a socket's ping, at 15 s.
// Such stops have found these faults, so a sample of the trials has to keep them:
//   - At a dialer's close, Close took its own stop for the peer's delay.
//   - After a listener's marker, it dropped a connection that Dial had returned.
//   - After a dialer's marker, Dial failed although Accept had succeeded.
const longStop = 16 * time.Second

// It kills and stops a process at every step, but takes only a sample of the ways to harm a connection
// there, and of the trials with a second fault. TestEveryFaultAtEveryStep has them all.
func TestFaultsAtEveryStep(t *testing.T) {
	all := plan(t, longStop)
	double := slices.DeleteFunc(slices.Clone(all), trial.hasOneFault)
	sample := slices.Concat(Sample(t, Sampled, len(double)/8, double), someCutsAtEachStep(t, all))
	runAll(t, slices.DeleteFunc(all, func(tr trial) bool { return tr.harmsConnection() && !slices.Contains(sample, tr) }))
}

// someCutsAtEachStep returns a third of each step's trials that harm a connection once, and at least one.
func someCutsAtEachStep(t *testing.T, all []trial) (sample []trial) {
	var steps []trial
	cuts := map[trial][]trial{}
	for _, tr := range all {
		if !tr.harmsConnection() || !tr.hasOneFault() {
			continue
		}
		step := trial{World: tr.World, dialer: tr.dialer, at: tr.at}
		if cuts[step] == nil {
			steps = append(steps, step)
		}
		cuts[step] = append(cuts[step], tr)
	}
	random := seed.Random(t)
	for _, step := range steps {
		here := cuts[step]
		random.Shuffle(len(here), func(i, j int) { here[i], here[j] = here[j], here[i] })
		sample = append(sample, here[:max(1, len(here)/3)]...)
	}
	return sample
}

func (tr trial) hasOneFault() bool { return tr.again == "" }

func (tr trial) harmsConnection() bool {
	return !slices.Contains([]Fault{Kill, Stall, Stop, Stutter}, tr.fault)
}
