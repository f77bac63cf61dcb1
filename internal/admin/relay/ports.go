package relay

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xensock/xensock/internal/base/typed"
)

// Ports is a set of ports, in ascending order.
type Ports []uint16

// rangeDash also matches the en dash that word processors put between numbers.
var rangeDash = regexp.MustCompile(`\s*[-–]\s*`)

// ParsePorts reads a list of ports and ranges, such as 80,5000-5003. A range includes both ends.
func ParsePorts(text string) (Ports, error) {
	var ports Ports
	for _, entry := range typed.List(rangeDash.ReplaceAllString(text, "-")) {
		first, last, err := parseRange(entry)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", entry, err)
		}
		for port := first; port <= last; port++ {
			ports = append(ports, uint16(port))
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports), nil
}

func parseRange(entry string) (first, last uint64, err error) {
	from, to, isRange := strings.Cut(entry, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	if firstErr != nil || lastErr != nil {
		return 0, 0, errors.New("use ports from 1 to 65535, alone or in ranges, as in 80,5000-5003")
	}
	if last < first {
		return 0, 0, errors.New("the range runs backwards: write both ends in full, with the lower one first")
	}
	return first, last, nil
}

// Has reports whether the set has a port.
func (p Ports) Has(port uint16) bool {
	_, found := slices.BinarySearch(p, port)
	return found
}

// String lists the ports in brackets, and writes consecutive ones as a range.
func (p Ports) String() string {
	var entries []string
	for len(p) > 0 {
		n := 1
		for n < len(p) && p[n] == p[n-1]+1 {
			n++
		}
		entry := fmt.Sprint(p[0])
		if n > 1 {
			entry = fmt.Sprintf("%d-%d", p[0], p[n-1])
		}
		entries = append(entries, entry)
		p = p[n:]
	}
	return fmt.Sprint(entries)
}
