package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/xensock/xensock/internal/xsbench/samefloor"
)

// A sweep compares xensock in each row with the first of several peers, and with
// the best of them. The first peer is also timed beside itself, as the check.
type sweep struct {
	title     string
	turns     schedule
	xensock   contender
	peers     []entrant
	rows      []row
	summaries []summary
	rounds    int
}

// A result holds a row's median times at one floor, in ns.
type result struct {
	row
	xensock float64
	peers   []float64
	again   float64 // the first peer's second series
}

func (r result) toFirst() float64 { return r.xensock / r.peers[0] }
func (r result) toBest() float64  { return r.xensock / slices.Min(r.peers) }
func (r result) check() float64   { return r.again / r.peers[0] }

// A summary reduces the ratios of several rows to one.
type summary struct {
	label string
	rows  []row
	cell  func(results []result, ratioOf func(result) float64) string
}

func geometricMean(results []result, ratioOf func(result) float64) string {
	var sum float64
	for _, r := range results {
		sum += math.Log(ratioOf(r))
	}
	return ratio(math.Exp(sum / float64(len(results))))
}

func worst(results []result, ratioOf func(result) float64) string {
	found := results[0]
	for _, r := range results {
		if ratioOf(r) > ratioOf(found) {
			found = r
		}
	}
	return fmt.Sprintf("%s (%s)", ratio(ratioOf(found)), found.label)
}

func (s sweep) print() error {
	if len(s.rows) == 0 {
		return nil
	}
	contenders := withCheck(append([]entrant{{"xensock", s.xensock}}, s.peers...), 1)
	samples := map[string][]samefloor.Sample{}
	err := s.turns(s.title, s.rounds, contenders, func(contender int, line string) {
		if key, sample, ok := parseSample(contender, line); ok {
			samples[key] = append(samples[key], sample)
		}
	})
	if err != nil {
		return err
	}
	levels := commonLevels(s.rows, samples, len(contenders))
	for _, l := range levels {
		var results []result
		for i, times := range slices.Collect(slices.Chunk(l.Median, len(contenders))) {
			results = append(results, newResult(s.rows[i], times))
		}
		caption := fmt.Sprintf("%s. Floor %.0f ns, at least %d samples. Medians; the ratios are of times.", s.title, l.Floor, l.Least)
		s.details(results).print(caption)
		if len(s.summaries) > 0 {
			s.overview(results).print(fmt.Sprintf("%s. Summary at the floor of %.0f ns.", s.title, l.Floor))
		}
	}
	if len(levels) == 0 {
		s.printRowByRow(samples, len(contenders))
	}
	return nil
}

// commonLevels finds the floors at which every contender has enough samples of every row.
func commonLevels(rows []row, samples map[string][]samefloor.Sample, contenders int) []samefloor.Level {
	var all []samefloor.Sample
	for i, r := range rows {
		for _, sample := range samples[r.key] {
			sample.Contender += i * contenders
			all = append(all, sample)
		}
	}
	return samefloor.Levels(all, contenders*len(rows))
}

// printRowByRow shows what a run can still tell if its rows have no floor in common.
func (s sweep) printRowByRow(samples map[string][]samefloor.Sample, contenders int) {
	var results []result
	for _, r := range s.rows {
		for _, l := range samefloor.Levels(samples[r.key], contenders) {
			labelled := r
			labelled.label = fmt.Sprintf("%s, floor %.0f ns", r.label, l.Floor)
			results = append(results, newResult(labelled, l.Median))
		}
	}
	caption := s.title + ". No floor has enough samples of every row: run more rounds, on an idle machine."
	if len(results) == 0 {
		fmt.Printf("\n%s\n", caption)
		return
	}
	s.details(results).print(caption)
}

func newResult(r row, times []float64) result {
	last := len(times) - 1
	return result{row: r, xensock: times[0], peers: times[1:last], again: times[last]}
}

func (s sweep) ratioHeadings() []string {
	return []string{"÷ " + s.peers[0].name, "÷ the best", "Check"}
}

func (s sweep) details(results []result) *table {
	headings := []string{"", "xensock"}
	for _, peer := range s.peers {
		headings = append(headings, peer.name)
	}
	t := newTable(append(headings, s.ratioHeadings()...)...)
	for _, r := range results {
		cells := []string{r.label, r.figure(r.xensock)}
		for _, time := range r.peers {
			cells = append(cells, r.figure(time))
		}
		t.add(append(cells, ratio(r.toFirst()), ratio(r.toBest()), ratio(r.check()))...)
	}
	return t
}

func (s sweep) overview(results []result) *table {
	t := newTable(append([]string{""}, s.ratioHeadings()...)...)
	for _, sum := range s.summaries {
		own := slices.DeleteFunc(slices.Clone(results), func(r result) bool { return !slices.Contains(sum.rows, r.row) })
		if len(own) > 0 {
			t.add(sum.label, sum.cell(own, result.toFirst), sum.cell(own, result.toBest), sum.cell(own, result.check))
		}
	}
	return t
}
