package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/xensock/xensock/internal/xsbench/samefloor"
	"github.com/xensock/xensock/test/internal/mpijob"
)

// The series of a sweep.
const (
	byXensock = iota
	byPeer
	byPeerAgain
	bySingleCopy
	byUCX
	sweepSeries
)

// sweep compares xensock at every size with Open MPI's shared memory, and with the
// best of that, its single-copy mode and UCX. A table's samples all have one floor.
func (b bench) sweep(ctx context.Context, version string, in mpijob.Installation, program, peer string) error {
	var rows []row
	for size := int64(1); size <= 4<<20; size *= 2 {
		rows = append(rows, sizeRow(size))
	}
	rows = append(rows, rate)
	var contenders []contender
	for _, options := range [sweepSeries][]string{
		byXensock: b.overRegion(), byPeer: ownSharedMemory(peer, false), byPeerAgain: ownSharedMemory(peer, false),
		bySingleCopy: ownSharedMemory(peer, true), byUCX: overUCX,
	} {
		contenders = append(contenders, local(ctx, in, twoRanks, options, pingpongArgs(program, b.flags(), "5", rows)))
	}
	title := "MPI without VMs, over a region file, on " + version
	var samples []samefloor.Sample
	err := takeTurns(title, cmp.Or(*rounds, 40), contenders, func(contender int, line string) {
		if key, s, ok := parseSample(contender, line); ok {
			s.Contender += sweepSeries * slices.IndexFunc(rows, func(r row) bool { return r.key == key })
			samples = append(samples, s)
		}
	})
	if err != nil {
		return err
	}
	levels := samefloor.Levels(samples, sweepSeries*len(rows))
	if len(levels) == 0 {
		fmt.Printf("\n%s: %s\n", title, unsteady)
	}
	for _, l := range levels {
		fmt.Printf("\n%s. Floor %.0f ns, at least %d samples. Medians, one way; the ratios are of times.\n", title, l.Floor, l.Least)
		if err := printSweep(rows, l, peer); err != nil {
			return err
		}
	}
	return nil
}

func printSweep(rows []row, l samefloor.Level, peer string) error {
	table := newTable()
	fmt.Fprintf(table, "\txensock\t%[1]s\tsingle copy\tUCX\txensock/%[1]s\txensock/best\t%[1]s/itself\t\n", peer)
	var mean, worst [3]float64
	for i, r := range rows {
		t := l.Median[i*sweepSeries:]
		ratios := [3]float64{t[byXensock] / t[byPeer], t[byXensock] / min(t[byPeer], t[bySingleCopy], t[byUCX]), t[byPeerAgain] / t[byPeer]}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%.2f\t%.2f\t%.2f\t\n", r.label,
			r.figure(t[byXensock]), r.figure(t[byPeer]), r.figure(t[bySingleCopy]), r.figure(t[byUCX]), ratios[0], ratios[1], ratios[2])
		for j := 0; r != rate && j < len(ratios); j++ {
			mean[j] += math.Log(ratios[j]) / float64(len(rows)-1)
			worst[j] = max(worst[j], ratios[j])
		}
	}
	fmt.Fprintf(table, "ping-pong, geometric mean\t\t\t\t\t%.2f\t%.2f\t%.2f\t\n", math.Exp(mean[0]), math.Exp(mean[1]), math.Exp(mean[2]))
	fmt.Fprintf(table, "ping-pong, worst size\t\t\t\t\t%.2f\t%.2f\t%.2f\t\n", worst[0], worst[1], worst[2])
	return table.Flush()
}
