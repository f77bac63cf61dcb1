package main

import (
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/xensock/xensock/internal/bytesize"
)

// A comparison times xensock beside a peer, and the peer beside itself, which
// shows how far the method can be trusted.
type comparison struct {
	title         string
	peerName      string
	xensock, peer []string // mpirun's options
	sizes         []int
	rounds        int
	// run starts pingpong, and returns its output.
	run func(options []string) (string, error)
}

func (c comparison) print() error {
	contenders := [][]string{c.xensock, c.peer, c.peer}
	samples := map[int][]sample{}
	for round := range c.rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d: %s\n", round+1, c.rounds, c.title)
		for turn := range contenders {
			s := sample{contender: (round + turn) % len(contenders)}
			out, err := c.run(contenders[s.contender])
			if err != nil {
				return fmt.Errorf("mpirun %s: %w\n%s", strings.Join(contenders[s.contender], " "), err, out)
			}
			for line := range strings.Lines(out) {
				var size int
				if _, err := fmt.Sscanf(line, "sample %d %f %f %f", &size, &s.before, &s.time, &s.after); err == nil {
					samples[size] = append(samples[size], s)
				}
			}
		}
	}

	fmt.Printf("\n%s: MPI ping-pong, one way, medians\n", c.title)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "size\tfloor\tsamples\txensock\t%[1]s\txensock/%[1]s\t%[1]s/xensock\t%[1]s/itself\t\n", c.peerName)
	for _, size := range c.sizes {
		found := levels(samples[size], len(contenders))
		if len(found) == 0 {
			fmt.Fprintf(table, "%s\ttoo unsteady: run again on an idle machine\t\n", bytesize.Format(int64(size)))
		}
		for _, l := range found {
			own, peer, again := l.median[0], l.median[1], l.median[2]
			fmt.Fprintf(table, "%s\t%.0f ns\t%d\t%s\t%s\t%.3f\t%.2f\t%.2f\t\n", bytesize.Format(int64(size)), l.floor, l.least,
				figure(size, own), figure(size, peer), own/peer, peer/own, again/peer)
		}
	}
	return table.Flush()
}

// figure is a latency for short messages, and a bandwidth for long ones.
func figure(size int, ns float64) string {
	if size < 64<<10 {
		return fmt.Sprintf("%.3f µs", ns/1000)
	}
	return fmt.Sprintf("%.0f MB/s", float64(size)/ns*1000)
}
