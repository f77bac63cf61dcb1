// Package report presents a result, as a table, JSON, CSV or a chart, and shows a run's progress.
package report

import (
	"encoding/csv"
	"encoding/json"
	"io"
	"strconv"

	"github.com/xensock/xensock/internal/xsbench/measure"
	"github.com/xensock/xensock/internal/xsbench/units"
)

// quantity turns the time for one message into what the test is about.
func quantity(test measure.Test, row measure.Row, ns float64) (float64, units.Unit) {
	switch {
	case test == measure.Latency || row.Contender == measure.Floor:
		return ns, units.Nanoseconds
	case test == measure.Bandwidth:
		return 1e9 * float64(row.Size) / ns, units.BytesPerSecond
	}
	return 1e9 / ns, units.MessagesPerSecond
}

var titles = map[measure.Test]string{
	measure.Latency:   "Latency, one way",
	measure.Bandwidth: "Bandwidth",
	measure.Rate:      "Messages per second",
	measure.Requests:  "Requests and replies on sockets",
}

// platform says what a machine runs on.
func platform(m measure.Machine) string {
	what := "hypervisor: " + m.Hypervisor
	if m.Hypervisor == "other" {
		what = "a virtual machine"
	}
	if m.Emulated {
		what += ", emulated"
	}
	return what
}

// JSON writes the whole result as one object.
func JSON(w io.Writer, r measure.Result) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// CSV writes a header and the rows. A cell is empty where JSON omits the field.
func CSV(w io.Writer, r measure.Result) error {
	if r.Test == measure.Requests {
		return requestCSV(w, r)
	}
	records := [][]string{{
		"test", "size", "contender", "samples", "per_sample", "window", "median_ns", "p99_ns", "p99_9_ns",
		"bytes_per_second", "messages_per_second", "ratio", "ratio_floor_ns",
		"path", "why", "shm_bytes", "tcp_bytes", "hypervisor", "emulated", "verified",
	}}
	for _, row := range r.Rows {
		records = append(records, []string{
			string(r.Test), cell(row.Size), string(row.Contender), cell(row.Samples), cell(row.PerSample), cell(row.Window),
			cell(row.Median), cell(row.P99), cell(row.P999),
			cell(row.BytesPerSecond), cell(row.MessagesPerSecond), cell(row.Ratio), cell(row.RatioFloor),
			string(row.Path), row.Why, cell(row.SharedBytes), cell(row.TCPBytes),
			r.Ends[0].Hypervisor, strconv.FormatBool(r.Emulated()), strconv.FormatBool(r.Verified),
		})
	}
	return csv.NewWriter(w).WriteAll(records)
}

func cell[N int | uint64 | float64](n N) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatFloat(float64(n), 'f', -1, 64)
}
