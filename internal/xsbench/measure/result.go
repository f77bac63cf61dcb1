package measure

import (
	"time"

	"github.com/xensock/xensock/internal/xsbench/samefloor"
)

// A Result is a whole run. Its JSON is what xsbench writes.
type Result struct {
	Test Test `json:"test"`
	// Ends has the leader first.
	Ends       [2]Machine    `json:"ends"`
	SameKernel bool          `json:"same_kernel"`
	Verified   bool          `json:"verified"`
	Clock      time.Duration `json:"clock_ns"`
	Rows       []Row         `json:"rows,omitempty"`
	// Requests takes the place of Rows in that test. It has xensock's row and then TCP's for each workload.
	Requests []RequestRow `json:"requests,omitempty"`
	LeftOut  []LeftOut    `json:"left_out,omitempty"`
}

// Emulated reports whether either end is known to be.
func (r Result) Emulated() bool { return r.Ends[0].Emulated || r.Ends[1].Emulated }

// Row returns the contender's first row, which is zero if it was left out.
func (r Result) Row(c Contender) Row {
	for _, row := range r.Rows {
		if row.Contender == c {
			return row
		}
	}
	return Row{}
}

// Route returns how xensock's timed bytes went, at all sizes.
func (r Result) Route() (route Route) {
	for _, row := range r.Rows {
		if row.Contender == Xensock {
			route.Add(Route{row.SharedBytes, row.TCPBytes, row.Why})
		}
	}
	return route
}

// LeftOut is a contender that could not take part.
type LeftOut struct {
	Contender Contender `json:"contender"`
	Why       string    `json:"why"`
}

// A Path is the way that xensock's bytes went, by its counters.
type Path string

const (
	OverShared Path = "shm"
	OverTCP    Path = "tcp"
	OverBoth   Path = "mixed"
)

// A Row is one contender at one size. Times are one way, for one message, in ns.
// A field that is zero does not apply, or has too few samples behind it.
type Row struct {
	Size      int       `json:"size"`
	Contender Contender `json:"contender"`
	Samples   int       `json:"samples"`
	// PerSample is how many round trips, or messages of a stream, each sample is the mean of.
	PerSample int `json:"per_sample"`
	Window    int `json:"window,omitempty"`

	Median float64 `json:"median_ns"`
	P99    float64 `json:"p99_ns,omitempty"`
	P999   float64 `json:"p99_9_ns,omitempty"`
	// These are the median in other units.
	BytesPerSecond    float64 `json:"bytes_per_second,omitempty"`
	MessagesPerSecond float64 `json:"messages_per_second,omitempty"`

	// Ratio is this time over xensock's, in the bursts that ran at RatioFloor.
	// If too few ran at any one floor, it is that of the medians.
	Ratio      float64 `json:"ratio,omitempty"`
	RatioFloor float64 `json:"ratio_floor_ns,omitempty"`

	Path        Path   `json:"path,omitempty"`
	Why         string `json:"why,omitempty"`
	SharedBytes uint64 `json:"shm_bytes,omitempty"`
	TCPBytes    uint64 `json:"tcp_bytes,omitempty"`
}

func (l *leader) result(all []*series, requests []RequestRow) Result {
	r := Result{
		Test: l.plan.Test, Ends: [2]Machine{l.own.Machine, l.peer.Machine}, SameKernel: l.own.Boot == l.peer.Boot,
		Verified: l.plan.Verify, Clock: l.clock, Requests: requests, LeftOut: l.leftOut,
	}
	for _, s := range all {
		r.Rows = append(r.Rows, s.rows(l.plan.Test)...)
	}
	return r
}

func (s *series) rows(test Test) (rows []Row) {
	level := s.level()
	for i, c := range s.cells {
		row := s.row(c.contender, c.times, c.next.Batch*c.next.Window)
		if test != Latency {
			row.Window = c.next.Window
			row.MessagesPerSecond = 1e9 / row.Median
			row.BytesPerSecond = 1e9 * float64(s.size) / row.Median
		}
		if c.contender == Xensock {
			row.Path, row.Why, row.SharedBytes, row.TCPBytes = c.route.Path(), c.route.Why, c.route.Shared, c.route.TCP
		} else {
			row.Ratio, row.RatioFloor = level.Median[i]/level.Median[0], level.Floor
		}
		rows = append(rows, row)
	}
	if s.floor.count == 0 {
		return rows
	}
	row := s.row(Floor, s.floor, s.floorTrips/s.floor.count)
	// The floor is a latency, which bounds no stream.
	if test == Latency {
		row.Ratio, row.RatioFloor = row.Median/level.Median[0], level.Floor
		if level.Floor > 0 {
			row.Ratio = level.Floor / level.Median[0]
		}
	}
	return append(rows, row)
}

func (s *series) row(c Contender, times histogram, perSample int) Row {
	return Row{
		Size: s.size, Contender: c, Samples: times.count, PerSample: perSample,
		Median: times.median(), P99: times.tail(100), P999: times.tail(1000),
	}
}

// level returns the medians at the best-sampled floor, or else those of all samples.
func (s *series) level() (level samefloor.Level) {
	if found := samefloor.Levels(s.bursts, len(s.cells)); s.floor.count > 0 && len(found) > 0 {
		return found[0]
	}
	for _, c := range s.cells {
		level.Median = append(level.Median, c.times.median())
	}
	return level
}

// Path returns the way that the bytes have gone.
func (r Route) Path() Path {
	switch {
	case r.Shared == 0:
		return OverTCP
	case r.TCP == 0:
		return OverShared
	}
	return OverBoth
}
