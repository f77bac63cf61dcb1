// Package measure times messages, or requests on sockets, between two processes. One end
// leads: it has the plan, gives the orders and gets the results. The other follows.
//
// Neither end trusts what the other says: plans, orders and replies are checked,
// and none makes an end allocate more than two messages of MaxSize.
package measure

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xensock/xensock/internal/base/bytesize"
)

// A Test is what is measured.
type Test string

// The tests. Bandwidth and Rate differ only in their defaults and their unit.
// Requests runs on sockets, and the others on the link.
const (
	Latency   Test = "latency"
	Bandwidth Test = "bandwidth"
	Rate      Test = "rate"
	Requests  Test = "requests"
)

// The limits of a plan.
const (
	MaxSize   = 64 << 20
	MaxSizes  = 256
	MaxWindow = 1 << 16
	MaxTime   = time.Hour
	// WindowBytes shortens the windows of long messages, which on a slow path
	// would take seconds each.
	WindowBytes = 4 << 20
)

// A Plan is one run.
type Plan struct {
	Test  Test
	Sizes []int
	// Window is the most messages between two acknowledgements. Latency has none.
	Window int
	// Callers has the numbers of callers to try at each size. Only Requests has any.
	Callers []int
	// Time is spent on each size or workload, and shared by the contenders.
	Time            time.Duration
	Verify, Compare bool
}

// step returns what is repeated at one size.
func (p Plan) step(size int) step {
	if p.Test == Latency {
		return step{Size: size, Window: 1, Reply: size}
	}
	return step{Size: size, Window: windowFor(size, p.Window), Reply: 1}
}

func windowFor(size, most int) int { return max(1, min(most, WindowBytes/size)) }

// groupedNumber finds the likes of 1,024.
var groupedNumber = regexp.MustCompile(`\b[1-9]\d{0,2},0\d\d\b`)

// ParseSizes reads sizes and ranges, with commas, and returns them in order.
// The range 1k-8k doubles, and 1k-1M:4 multiplies by 4. Both ends are included.
func ParseSizes(text string) ([]int, error) {
	if number := groupedNumber.FindString(text); number != "" {
		return nil, fmt.Errorf("%q may be one number or two sizes: write numbers without commas, and sizes without leading zeros", number)
	}
	var sizes []int
	for item := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(text), ","), ",") {
		more, err := parseRange(strings.TrimSpace(item))
		if err != nil {
			return nil, err
		}
		sizes = append(sizes, more...)
	}
	slices.Sort(sizes)
	sizes = slices.Compact(sizes)
	if len(sizes) > MaxSizes {
		return nil, fmt.Errorf("%d sizes are too many: give at most %d", len(sizes), MaxSizes)
	}
	return sizes, nil
}

func parseRange(item string) ([]int, error) {
	from, rest, isRange := strings.Cut(item, "-")
	if !isRange || from == "" {
		size, err := parseSize(item)
		return []int{size}, err
	}
	to, factorText, hasFactor := strings.Cut(rest, ":")
	first, err := parseSize(from)
	if err != nil {
		return nil, err
	}
	last, err := parseSize(to)
	if err != nil {
		return nil, err
	} else if last < first {
		return nil, fmt.Errorf("the range %q runs backwards: put the smaller size first", item)
	}
	factor := 2
	if hasFactor {
		factor, err = strconv.Atoi(strings.TrimSpace(factorText))
		if err != nil || factor < 2 || factor > MaxSize {
			return nil, fmt.Errorf("the range %q has a bad factor: use a whole number from 2 up, as in 1k-1M:4", item)
		}
	}
	var sizes []int
	for size := first; size < last; size *= factor {
		sizes = append(sizes, size)
	}
	return append(sizes, last), nil
}

func parseSize(text string) (int, error) {
	size, err := bytesize.Parse(text)
	if err == nil && (size < 1 || size > MaxSize) {
		err = fmt.Errorf("%s is out of range: use sizes from 1 B to %s", text, bytesize.Format(MaxSize))
	}
	return int(size), err
}
