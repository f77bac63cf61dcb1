package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/xensock/xensock/test/internal/mpijob"
)

// start prints what a job pays to begin, and how much memory a rank holds.
func (b bench) start(ctx context.Context) error {
	program := b.program("start")
	job := func(in mpijob.Installation, ranks string, options []string) contender {
		return local(ctx, in, []string{"--oversubscribe", "-n", ranks}, options, []string{program})
	}
	for _, ranks := range []string{"2", "16", "64"} {
		err := printMedians(ranks+" ranks without VMs", 5, []string{"xensock", "vader"},
			job(b.system(), ranks, b.overRegion()), job(b.system(), ranks, ownSharedMemory("vader", false)))
		if err != nil {
			return err
		}
	}
	without := mpijob.Installation{Components: b.dir}
	return printMedians("2 ranks that use vader, with xensock loaded and not installed", 201, []string{"loaded", "absent", "absent again"},
		job(b.system(), "2", nil), job(without, "2", nil), job(without, "2", nil))
}

// printMedians takes contenders that print lines of "figure VALUE LABEL".
func printMedians(title string, defaultRounds int, names []string, contenders ...contender) error {
	var labels []string
	values := map[string][][]float64{}
	err := takeTurns(title, cmp.Or(*rounds, defaultRounds), contenders, func(contender int, line string) {
		var value float64
		if _, err := fmt.Sscanf(line, "figure %f", &value); err != nil {
			return
		}
		label := strings.Join(strings.Fields(line)[2:], " ")
		if values[label] == nil {
			labels, values[label] = append(labels, label), make([][]float64, len(contenders))
		}
		values[label][contender] = append(values[label][contender], value)
	})
	if err != nil {
		return err
	}
	t := newTable(append([]string{""}, names...)...)
	for _, label := range labels {
		cells := []string{label}
		for _, series := range values[label] {
			slices.Sort(series)
			cells = append(cells, fmt.Sprintf("%.1f", series[len(series)/2]))
		}
		t.add(cells...)
	}
	t.print(title + ". Medians.")
	return nil
}
