package report

import (
	"encoding/csv"
	"encoding/json"
	"io"
	"strconv"

	"github.com/xensock/xensock/internal/xsbench/measure"
)

// JSON writes the whole result as one object.
func JSON(w io.Writer, r measure.Result) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// CSV writes a header and the rows. A cell is empty where JSON omits the field.
func CSV(w io.Writer, r measure.Result) error {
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
