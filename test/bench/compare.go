package main

import (
	"fmt"
	"strconv"

	"github.com/xensock/xensock/internal/xsbench/samefloor"
)

// A comparison times xensock beside a peer, and the peer beside itself, which
// shows how far the method can be trusted.
type comparison struct {
	title         string
	peerName      string
	xensock, peer contender
	rows          []row
	rounds        int
	turns         schedule // takeTurns if nil
}

func (c comparison) print() error {
	if len(c.rows) == 0 {
		return nil
	}
	contenders := []contender{c.xensock, c.peer, c.peer}
	samples := map[string][]samefloor.Sample{}
	allocations := map[string]float64{} // xensock's most in any round, for each trip
	turns := c.turns
	if turns == nil {
		turns = takeTurns
	}
	err := turns(c.title, c.rounds, contenders, func(contender int, line string) {
		var n float64
		if key, s, ok := parseSample(contender, line); ok {
			samples[key] = append(samples[key], s)
		} else if _, err := fmt.Sscanf(line, "allocations %s %f", &key, &n); err == nil && contender == 0 {
			allocations[key] = max(allocations[key], n)
		}
	})
	if err != nil {
		return err
	}

	t := newTable("", "Floor", "Samples", "xensock", c.peerName, "÷ "+c.peerName, "Times faster", "Check", "÷ floor", "Allocations")
	for _, r := range c.rows {
		found := samefloor.Levels(samples[r.key], len(contenders))
		if len(found) == 0 {
			t.add(r.label, unsteady)
		}
		for _, l := range found {
			own, peer, again := l.Median[0], l.Median[1], l.Median[2]
			var floor, toFloor, allocated string
			if l.Floor > 0 {
				floor, toFloor = fmt.Sprintf("%.0f ns", l.Floor), ratio(own/l.Floor)
			}
			if n, counted := allocations[r.key]; counted {
				allocated = fmt.Sprintf("%.3f", n)
			}
			t.add(r.label, floor, strconv.Itoa(l.Least), r.figure(own), r.figure(peer),
				fmt.Sprintf("%.3f", own/peer), ratio(peer/own), ratio(again/peer), toFloor, allocated)
		}
	}
	t.print(c.title + ". Medians; the ratios are of times.")
	return nil
}
