package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/xsbench/samefloor"
)

// A contender runs once, and returns lines of "sample KEY FLOOR TIME FLOOR".
// The floors are 0 where there is no page for a bare flag.
type contender func() (string, error)

// A row is one thing measured: the time for a message of some size.
type row struct {
	key, label string
	size       int
}

func sizeRow(size int64) row {
	return row{strconv.FormatInt(size, 10), bytesize.Format(size), int(size)}
}

// A comparison times xensock beside a peer, and the peer beside itself, which
// shows how far the method can be trusted.
type comparison struct {
	title         string
	peerName      string
	xensock, peer contender
	rows          []row
	rounds        int
}

// takeTurns runs the contenders in rotating order, and passes on each line that they print.
func takeTurns(title string, rounds int, contenders []contender, take func(contender int, line string)) error {
	for round := range rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d: %s\n", round+1, rounds, title)
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			out, err := contenders[i]()
			if err != nil {
				return fmt.Errorf("%w\n%s", err, out)
			}
			for line := range strings.Lines(out) {
				take(i, line)
			}
		}
	}
	return nil
}

func parseSample(contender int, line string) (key string, s samefloor.Sample, ok bool) {
	s.Contender = contender
	_, err := fmt.Sscanf(line, "sample %s %f %f %f", &key, &s.Before, &s.Time, &s.After)
	return key, s, err == nil
}

const unsteady = "too unsteady: run again on an idle machine"

func newTable() *tabwriter.Writer {
	return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
}

func (c comparison) print() error {
	contenders := []contender{c.xensock, c.peer, c.peer}
	samples := map[string][]samefloor.Sample{}
	allocations := map[string]float64{} // xensock's most in any round, for each trip
	err := takeTurns(c.title, c.rounds, contenders, func(contender int, line string) {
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

	fmt.Printf("\n%s. Medians; the ratios are of times.\n", c.title)
	table := newTable()
	fmt.Fprintf(table, "\tfloor\tsamples\txensock\t%[1]s\txensock/%[1]s\t%[1]s/xensock\t%[1]s/itself\txensock/floor\tallocations\t\n", c.peerName)
	for _, r := range c.rows {
		found := samefloor.Levels(samples[r.key], len(contenders))
		if len(found) == 0 {
			fmt.Fprintf(table, "%s\t%s\t\n", r.label, unsteady)
		}
		for _, l := range found {
			own, peer, again := l.Median[0], l.Median[1], l.Median[2]
			floor, toFloor, allocated := "-", "-", "-"
			if l.Floor > 0 {
				floor, toFloor = fmt.Sprintf("%.0f ns", l.Floor), fmt.Sprintf("%.2f", own/l.Floor)
			}
			if n, counted := allocations[r.key]; counted {
				allocated = fmt.Sprintf("%.3f", n)
			}
			fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\t%.3f\t%.2f\t%.2f\t%s\t%s\t\n", r.label, floor, l.Least,
				r.figure(own), r.figure(peer), own/peer, peer/own, again/peer, toFloor, allocated)
		}
	}
	return table.Flush()
}

// figure is a latency for short messages, and a bandwidth for long ones.
func (r row) figure(ns float64) string {
	if r.size < 64<<10 {
		return fmt.Sprintf("%.3f µs", ns/1000)
	}
	return fmt.Sprintf("%.0f MB/s", float64(r.size)/ns*1000)
}
