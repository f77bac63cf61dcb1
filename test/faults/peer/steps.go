//go:build faults

package main

import (
	"fmt"
	"slices"
	"sync"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/test/faults"
)

// A tracer names the steps that this end takes, the same in every run.
type tracer struct {
	strike func(faults.Step)
	moved  chan struct{} // after each step
	joins  bool          // as in faults.World

	mu    sync.Mutex
	stage faults.Stage
	sends map[string]int // of each message, in this stage and round
	steps []faults.Step
}

func (t *tracer) init(joins bool, strike func(faults.Step)) {
	t.joins = joins
	t.strike, t.moved, t.sends = strike, make(chan struct{}, 1), map[string]int{}
	t.stage = faults.Handshake
}

func (t *tracer) enter(stage faults.Stage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stage = stage
	clear(t.sends)
}

func (t *tracer) observe(message string, sent bool) {
	if name, counts := t.name(message, sent); counts {
		t.step(name)
	}
	syncx.Notify(t.moved)
}

// certainInJoins are the messages that a socket sends in every run, at one end or both.
// Others come when a join is tried again, or when a ring happens to grow.
var certainInJoins = map[faults.Stage][]string{
	faults.Join:    {"open", "claim", "answer", "terms", "offer", "verdict", "offer2", "verdict2"},
	faults.Growth:  {"grow", "claim", "answer", "terms", "offer", "verdict"},
	faults.Refusal: {"open", "claim", "refusal"},
	faults.Return:  {"claim", "answer", "terms", "offer", "verdict", "offer2", "verdict2"},
}

// name leaves out what comes and goes with timing.
func (t *tracer) name(message string, sent bool) (name string, counts bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case message == "credit":
		return "", false
	case message == "marker" && t.stage == faults.Return && t.sends["verdict"] == 0:
		return "", false // one end has not got its region back yet
	case message == "proposal":
		// A rank's first round may begin while its last greeting is being sent.
		t.sends = map[string]int{message: 1, "greeting": t.sends["greeting"]}
	case !sent:
		t.sends[message]++
	}
	// After a cut, a second refusal can overtake the first, which must not take its number.
	if n := t.sends[message]; n > 1 && message != "refusal" {
		message = fmt.Sprint(message, n)
	}
	if t.joins && t.stage != faults.Handshake && !slices.Contains(certainInJoins[t.stage], message) {
		return "", false
	}
	if sent {
		return "after-" + message, true
	}
	return "before-" + message, true
}

// step counts only the first time in each stage.
func (t *tracer) step(name string) {
	t.mu.Lock()
	step := faults.Step{Stage: t.stage, Name: name}
	first := !slices.Contains(t.steps, step)
	if first {
		t.steps = append(t.steps, step)
	}
	t.mu.Unlock()
	if first {
		t.strike(step)
	}
}

func (t *tracer) taken() []faults.Step {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.steps)
}

// switched reports whether this end has ended a round in this stage.
func (t *tracer) switched() bool { return t.hasTaken("after-marker") }

// hasTaken reports whether this end has got to a step in this stage.
func (t *tracer) hasTaken(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Contains(t.steps, faults.Step{Stage: t.stage, Name: name})
}
