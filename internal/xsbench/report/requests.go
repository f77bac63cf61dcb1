package report

import (
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/xsbench/measure"
	"github.com/xensock/xensock/internal/xsbench/units"
)

// requestTable has three lines for each workload: xensock, TCP, and their ratios.
func requestTable(w io.Writer, r measure.Result) error {
	var out strings.Builder
	out.WriteString(heading(r))
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', tabwriter.AlignRight)
	line := func(cells ...string) { fmt.Fprintln(table, strings.Join(cells, "\t")+"\t") }
	figures := func(size, callers string, row measure.RequestRow, shared string) {
		line(size, callers, string(row.Contender), units.MessagesPerSecond.Format(row.Rate),
			duration(row.Median), duration(row.P99), duration(row.P999), duration(row.Max),
			duration(row.ClientCPU), duration(row.ServerCPU), shared)
	}
	line("size", "callers", "", "requests", "median", "p99", "p99.9", "max", "client CPU", "server CPU", "on shm")
	for rows := range slices.Chunk(r.Requests, 2) {
		own, plain := rows[0], rows[1]
		figures(bytesize.Format(int64(own.Size)), strconv.Itoa(own.Callers), own, sharedPercent(own))
		figures("", "", plain, "")
		rate := fmt.Sprintf("%s (%s to %s)", factor(own.RateRatio), units.ThreeDigits(own.MinRateRatio), units.ThreeDigits(own.MaxRateRatio))
		line("", "", "ratio", rate, factor(own.MedianRatio), factor(own.P99Ratio), factor(own.P999Ratio),
			factor(own.MaxRatio), factor(own.ClientCPURatio), factor(own.ServerCPURatio), "")
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(&out, "\n%s\n", strings.Join(requestNotes(r), "\n"))
	_, err := io.WriteString(w, out.String())
	return err
}

func duration(ns float64) string {
	if ns == 0 {
		return "-"
	}
	return units.Nanoseconds.Format(ns)
}

func factor(ratio float64) string {
	switch {
	case ratio == 0:
		return "-"
	case ratio < 0.1:
		return strconv.FormatFloat(ratio, 'g', 2, 64) + "x"
	}
	return units.ThreeDigits(ratio) + "x"
}

// sharedPercent rounds down, so that 100% means every byte.
func sharedPercent(row measure.RequestRow) string {
	return fmt.Sprintf("%d%%", 100*row.SharedBytes/max(row.SharedBytes+row.TCPBytes, 1))
}

func requestNotes(r measure.Result) []string {
	var lines []string
	for _, row := range r.Requests {
		line := fmt.Sprintf("Path %s: %s.", row.Path, row.Why)
		if row.Path != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	if r.Emulated() {
		lines = append(lines, emulatedNote)
	}
	lines = append(lines,
		fmt.Sprintf("Times are for a request and its reply. CPUs in use: up to %d for the client, and %d for the server.", r.Ends[0].CPUs, r.Ends[1].CPUs),
		"A ratio is xensock's figure divided by TCP's: more is better for requests, and less for the rest.",
		"The brackets have the least and the greatest ratio in one round.")
	if slices.ContainsFunc(r.Requests, func(row measure.RequestRow) bool { return row.P999 == 0 }) {
		lines = append(lines, "-: p99 needs 1000 requests, and p99.9 needs 10000 (raise --time).")
	}
	return lines
}

func requestCSV(w io.Writer, r measure.Result) error {
	records := [][]string{{
		"test", "size", "callers", "contender", "rounds", "requests",
		"requests_per_second", "median_ns", "p99_ns", "p99_9_ns", "max_ns", "client_cpu_ns", "server_cpu_ns",
		"rate_ratio", "median_ratio", "p99_ratio", "p99_9_ratio", "max_ratio", "client_cpu_ratio", "server_cpu_ratio",
		"min_rate_ratio", "max_rate_ratio", "path", "why", "shm_bytes", "tcp_bytes", "hypervisor", "emulated",
	}}
	for _, row := range r.Requests {
		records = append(records, []string{
			string(r.Test), cell(row.Size), cell(row.Callers), string(row.Contender), cell(row.Rounds), cell(row.Requests),
			cell(row.Rate), cell(row.Median), cell(row.P99), cell(row.P999), cell(row.Max), cell(row.ClientCPU), cell(row.ServerCPU),
			cell(row.RateRatio), cell(row.MedianRatio), cell(row.P99Ratio), cell(row.P999Ratio), cell(row.MaxRatio),
			cell(row.ClientCPURatio), cell(row.ServerCPURatio),
			cell(row.MinRateRatio), cell(row.MaxRateRatio), string(row.Path), row.Why, cell(row.SharedBytes), cell(row.TCPBytes),
			r.Ends[0].Hypervisor, strconv.FormatBool(r.Emulated()),
		})
	}
	return csv.NewWriter(w).WriteAll(records)
}
