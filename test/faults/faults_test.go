package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

// worlds have the least number of steps that the dialer and the listener must show.
var worlds = map[World][2]int{
	{Name: "socket-region", Network: "tcp", Backend: grant.Region}:               {45, 40},
	{Name: "socket-strict", Network: "tcp", Backend: grant.Region, Strict: true}: {53, 46},
	{Name: "socket-apart", Network: "tcp", Backend: grant.Region, Apart: true}:   {45, 40},
	{Name: "socket-local", Network: "tcp", Backend: grant.Local}:                 {31, 28},
	{Name: "socket-tcp", Network: "tcp"}:                                         {9, 10},
	{Name: "socket-vm", Network: "vm", Backend: grant.Region}:                    {37, 33},
	{Name: "ranks-region", Backend: grant.Region}:                                {38, 40},
	{Name: "ranks-local", Backend: grant.Local, DialerLeads: true}:               {28, 28},
	{Name: "ranks-tcp", DialerLeads: true}:                                       {17, 17},
}

// width is how many trials may wait at once, beside the long stops.
const width = 200

// regressions have each found a bug, and are in every sample.
var regressions = []string{
	"silence/ranks-tcp/listener/handshake/after-greeting3", // it waited for the caller's choice with no limit
	"silence/ranks-tcp/dialer/handshake/before-greeting3",  // it took its own silent call for a sign of life
	"link-silence/ranks-tcp/listener/close/before-ack",     // it waited for a peer that had left in good order
}

// TestFaults leaves the long stops to TestFaultsAtEveryStep.
func TestFaults(t *testing.T) {
	all := slices.DeleteFunc(plan(t, 0), trial.isLongStop)
	sample := Sample(t, Sampled, len(all)/20, all)
	var chosen []trial
	for _, tr := range all {
		if slices.Contains(sample, tr) || tr.fault == Stutter || slices.Contains(regressions, tr.name()) {
			chosen = append(chosen, tr)
		}
	}
	for _, name := range regressions {
		if !slices.ContainsFunc(chosen, func(tr trial) bool { return tr.name() == name }) {
			t.Error("there is no trial", name)
		}
	}
	runAll(t, chosen)
}

// runAll starts the long stops last. Hundreds of them wake together, and would take the
// processors from trials that have a time limit.
func runAll(t *testing.T, trials []trial) {
	stops := slices.DeleteFunc(slices.Clone(trials), func(tr trial) bool { return !tr.isLongStop() })
	others := slices.DeleteFunc(slices.Clone(trials), trial.isLongStop)
	var all sync.WaitGroup
	var score score
	room := make(chan struct{}, width)
	for _, tr := range slices.Concat(others, stops) {
		// The long stops all wait together.
		if !tr.isLongStop() {
			room <- struct{}{}
		}
		all.Go(func() {
			t.Run(tr.name(), func(t *testing.T) { score.add(tr, tr.run(t)) })
			if !tr.isLongStop() {
				<-room
			}
		})
	}
	all.Wait()
	t.Logf("\n%s", &score)
}

// plan lists all trials, the slowest first. Those of Stop last as long as stop.
func plan(t *testing.T, stop time.Duration) (trials []trial) {
	points := rehearse(t)
	// The rehearsals end in any order, and a seed must choose the same trials each time.
	slices.SortStableFunc(points, func(a, b trial) int { return strings.Compare(a.Name, b.Name) })
	for _, fault := range []Fault{Stop, Silence, Kill, Stall, Reset, FIN} {
		for _, tr := range points {
			tr.fault, tr.stop = fault, stop
			if tr.applies() {
				trials = append(trials, tr)
			}
		}
	}
	trials = append(trials, planRankCuts(points)...)
	trials = append(trials, planLinkCuts(points)...)
	for w := range worlds {
		trials = append(trials, trial{World: w, fault: Stutter}, trial{World: w, fault: Stutter, dialer: true})
	}
	return trials
}

// rehearse returns a trial for each step, with no fault yet.
func rehearse(t *testing.T) (points []trial) {
	var mu sync.Mutex
	var all sync.WaitGroup
	for w, least := range worlds {
		all.Go(func() {
			r := trial{World: w, dialer: true}.run(t)
			mu.Lock()
			defer mu.Unlock()
			for i, steps := range [][]Step{r.victim.Steps, r.other.Steps} {
				if len(steps) < least[i] {
					t.Errorf("%s: the %s shows %d steps, and has had %d: %v", w.Name, endName(i == 0), len(steps), least[i], steps)
				}
				for _, step := range steps {
					points = append(points, trial{World: w, dialer: i == 0, at: step})
				}
			}
		})
	}
	all.Wait()
	if t.Failed() {
		t.FailNow()
	}
	slices.SortStableFunc(points, func(a, b trial) int { return strings.Compare(a.Name, b.Name) })
	return points
}

func (tr trial) isLongStop() bool { return tr.fault == Stop }

func (tr trial) applies() bool {
	switch tr.fault {
	case Stall:
		return tr.Network == "" && tr.at.Stage == Handshake // where both ends may call
	case Reset, FIN, Silence:
		return tr.Network != "vm" // which has no connection to cut
	}
	return true
}

func (tr trial) name() string {
	name := fmt.Sprintf("%s/%s/%s", tr.fault, tr.Name, endName(tr.dialer))
	if tr.fault == Stutter {
		return name
	}
	name = fmt.Sprintf("%s/%s/%s", name, tr.at.Stage, tr.at.Name)
	if tr.then != "" {
		name += fmt.Sprintf("/and-%s-%s", tr.then, tr.again)
	} else if tr.again != "" {
		name += "/and-" + tr.again
	}
	return name
}

// A score sums up the trials of each fault.
type score struct {
	mu sync.Mutex
	of map[Fault]tally
}

type tally struct {
	trials, whole int
	slowest       time.Duration
}

func (s *score) add(tr trial, r result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.of == nil {
		s.of = map[Fault]tally{}
	}
	sum := s.of[tr.fault]
	sum.trials++
	if r.noticed == 0 {
		sum.whole++
	} else if tr.limit() > 0 {
		sum.slowest = max(sum.slowest, r.noticed)
	}
	s.of[tr.fault] = sum
}

func (s *score) String() (text string) {
	for _, fault := range slices.Sorted(maps.Keys(s.of)) {
		sum := s.of[fault]
		text += fmt.Sprintf("%s: %d trials, %d with no error", fault, sum.trials, sum.whole)
		if sum.slowest > 0 {
			text += fmt.Sprintf("; the slowest error took %v", sum.slowest.Round(time.Millisecond))
		}
		text += "\n"
	}
	return text
}
