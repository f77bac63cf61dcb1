package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// A tally compares figures that have no floor, such as the time of a whole job.
// Its contenders print lines of "figure KEY VALUE". The first peer is also run beside itself, as the check.
type tally struct {
	title      string
	own, peers []entrant
	rows       []row
	rounds     int
}

func figureLine(key string, value float64) string { return fmt.Sprintf("figure %s %g\n", key, value) }

func (t tally) print() error {
	if len(t.rows) == 0 || len(t.own) == 0 {
		return nil
	}
	contenders := withCheck(slices.Concat(t.own, t.peers), len(t.own))
	values := make([]map[string][]float64, len(contenders))
	for i := range values {
		values[i] = map[string][]float64{}
	}
	err := takeTurns(t.title, t.rounds, contenders, func(contender int, line string) {
		var key string
		var value float64
		_, err := fmt.Sscanf(line, "figure %s %g", &key, &value)
		if err == nil {
			values[contender][key] = append(values[contender][key], value)
		}
	})
	if err != nil {
		return err
	}
	out := newTable(t.headings()...)
	for _, r := range t.rows {
		var medians []float64
		for _, series := range values {
			if len(series[r.key]) != t.rounds {
				return fmt.Errorf("%s: %d jobs printed the figure %s %d times", t.title, t.rounds, r.key, len(series[r.key]))
			}
			medians = append(medians, median(series[r.key]))
		}
		out.add(t.cells(r, medians)...)
	}
	out.print(fmt.Sprintf("%s. Medians; rounds: %d.", t.title, t.rounds))
	return nil
}

func (t tally) headings() []string {
	headings := []string{""}
	for _, e := range slices.Concat(t.own, t.peers) {
		headings = append(headings, e.name)
	}
	for _, own := range t.own {
		for _, peer := range t.peers {
			if len(t.own) == 1 {
				headings = append(headings, "÷ "+peer.name)
			} else {
				headings = append(headings, own.name+" ÷ "+peer.name)
			}
		}
	}
	return append(headings, "Check")
}

func (t tally) cells(r row, medians []float64) []string {
	last := len(medians) - 1
	peers := medians[len(t.own):last]
	cells := []string{r.label}
	for _, value := range medians[:last] {
		cells = append(cells, threeDigits(value))
	}
	for _, own := range medians[:len(t.own)] {
		for _, peer := range peers {
			cells = append(cells, threeDigits(own/peer))
		}
	}
	return append(cells, ratio(medians[last]/peers[0]))
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// threeDigits writes at least three significant digits, up to four decimals, and no exponent.
func threeDigits(value float64) string {
	decimals := 0
	for limit := 100.0; decimals < 4 && math.Abs(value) < limit; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
