package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/xensock/xensock/internal/xsbench/samefloor"
)

// A contender runs once, and returns what it printed. Most print lines of "sample KEY FLOOR TIME FLOOR",
// where the floors are 0 if there is no page for a bare flag.
type contender func() (string, error)

// An entrant is a contender with the name that heads its column.
type entrant struct {
	name string
	run  contender
}

// withCheck returns the entrants' contenders, and then the one at index checked again.
// The ratio of its two results shows how far the method can be trusted.
func withCheck(entrants []entrant, checked int) (contenders []contender) {
	for _, e := range entrants {
		contenders = append(contenders, e.run)
	}
	return append(contenders, entrants[checked].run)
}

// A schedule runs each contender once in each round, and passes on each line that they print.
type schedule func(title string, rounds int, contenders []contender, take func(contender int, line string)) error

// takeTurns is the schedule that runs one contender at a time, in rotating order.
func takeTurns(title string, rounds int, contenders []contender, take func(contender int, line string)) error {
	for round := range rounds {
		announce(title, round, rounds)
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			out, err := contenders[i]()
			if err != nil {
				return fmt.Errorf("%w\n%s", err, out)
			}
			takeLines(i, out, take)
		}
	}
	return nil
}

func announce(title string, round, rounds int) {
	fmt.Fprintf(os.Stderr, "round %d of %d: %s\n", round+1, rounds, title)
}

func takeLines(contender int, out string, take func(contender int, line string)) {
	for line := range strings.Lines(out) {
		take(contender, line)
	}
}

func parseSample(contender int, line string) (key string, s samefloor.Sample, ok bool) {
	s.Contender = contender
	_, err := fmt.Sscanf(line, "sample %s %f %f %f", &key, &s.Before, &s.Time, &s.After)
	return key, s, err == nil
}

const unsteady = "too unsteady: run again on an idle machine"
