package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/link/frame"
)

// A rank sends at least minGreetings in a reconnection. It sends up to maxGreetings if both
// ends call at once, as they mostly do after a reset.
const minGreetings, maxGreetings = 3, 8

// redialSteps lists the moments before and after so many greetings.
func redialSteps(greetings int) (steps []string) {
	for n := range greetings {
		steps = append(steps, RedialStep(n+1, false), RedialStep(n+1, true))
	}
	return steps
}

// planRankCuts returns the trials of ranks that lose one flow in silence, and those with a
// second fault during the reconnection. The second takes the steps of that in turn.
func planRankCuts(points []trial) (trials []trial) {
	points = slices.DeleteFunc(slices.Clone(points), func(tr trial) bool { return !tr.Ranks() })
	steps := redialSteps(maxGreetings)
	pairs := [][2]Fault{{LinkSilence, LinkSilence}, {LinkSilence, Kill}, {LinkSilence, ""}, {Reset, Reset}, {FIN, FIN}, {Reset, Kill}}
	for offset, pair := range pairs {
		for i, tr := range points {
			tr.fault, tr.then = pair[0], pair[1]
			if tr.then != "" {
				tr.again = steps[(i+3*offset)%len(steps)]
			}
			trials = append(trials, tr)
		}
	}
	return trials
}

// cutsRanks reports whether the first fault harms only the connection between two ranks.
func (tr trial) cutsRanks() bool {
	return tr.Ranks() && slices.Contains([]Fault{Reset, FIN, LinkSilence}, tr.fault)
}

// cutRanks does not tell the ends that anything is broken, so they wait for every change of
// path, and check the path of their bytes.
func (tr trial) cutRanks(t *testing.T, victim, other *process) {
	if cutBetween(victim, other, tr.fault) == 0 && !tr.at.mayFollowTheEnd() {
		t.Fatal("there was no connection to cut")
	}
}

// cutBetween returns the number of the victim's sockets that it has cut, and lets the victim proceed.
func cutBetween(victim, other *process, how Fault) int {
	victim.cue(Cue{Cut: how})
	sockets := victim.await(Severed).Sockets
	// A reset or a FIN reaches the other end by itself.
	if how == LinkSilence {
		other.cue(Cue{Cut: how})
		other.await(Severed)
	}
	victim.cue(Cue{Proceed: true})
	return sockets
}

// strikeAgain sees the second fault through. If its step never comes, the result is the trial without it.
func (tr trial) strikeAgain(t *testing.T, victim, other *process) (_ trial, struck Report) {
	struck = victim.await(Struck, Ended)
	switch {
	case struck.Event == Ended:
		// At the start a call may be under way already, and at the end no other may be needed.
		if tr.at.Stage != Handshake && tr.at.Stage != Close && slices.Contains(redialSteps(minGreetings), tr.again) {
			t.Errorf("the step %s never came", tr.again)
		}
		victim.heard = append(victim.heard, struck)
		tr.then = ""
	case tr.then == Kill:
		victim.awaitDeath()
		other.cue(Cue{Broken: true})
	default:
		cutBetween(victim, other, tr.then)
	}
	return tr, struck
}

func (tr trial) allowedAfterCut() []Outcome {
	switch {
	case tr.then != Kill:
		return []Outcome{Whole}
	case tr.at.Stage == Handshake:
		return []Outcome{Lost, Unconnected, Whole}
	}
	// The conversation goes on beside the step, on rings or on another connection.
	return []Outcome{Lost, Whole}
}

func (tr trial) limitAfterCut() time.Duration {
	switch {
	case tr.then != Kill:
		return 0
	case tr.fault == LinkSilence:
		// The dead process's reset vanishes too, so the survivor must first notice the silence.
		return frame.MaxPingInterval + atOnce
	}
	return atOnce
}
