package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/xsbench/measure"
	"github.com/xensock/xensock/internal/xsbench/units"
)

const emulatedNote = "These figures are emulated, which slows kernels most and so flatters shared memory."

// Table writes the result for people to read.
func Table(w io.Writer, r measure.Result) error {
	if r.Test == measure.Requests {
		return requestTable(w, r)
	}
	var out strings.Builder
	out.WriteString(heading(r))

	compared := anyRow(r, func(row measure.Row) bool { return row.Contender != measure.Xensock })
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', tabwriter.AlignRight)
	line := func(size, contender, verdict string, figures ...string) {
		cells := slices.Concat([]string{size}, figures)
		if compared {
			cells = slices.Concat([]string{size, contender}, figures, []string{verdict})
		}
		fmt.Fprintln(table, strings.Join(cells, "\t")+"\t")
	}
	line("size", "", "xensock is", "path", "median", "p99", "p99.9", "samples", "per sample")
	for _, row := range r.Rows {
		figure := func(ns float64) string {
			if ns == 0 {
				return "-"
			}
			value, unit := quantity(r.Test, row, ns)
			return unit.Format(value)
		}
		size := ""
		if row.Contender == measure.Xensock {
			size = bytesize.Format(int64(row.Size))
		}
		line(size, string(row.Contender), verdict(row), string(row.Path),
			figure(row.Median), figure(row.P99), figure(row.P999), fmt.Sprint(row.Samples), fmt.Sprint(row.PerSample))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(&out, "\n%s\n", strings.Join(notes(r), "\n"))
	_, err := io.WriteString(w, out.String())
	return err
}

func heading(r measure.Result) string {
	own, peer := r.Ends[0], r.Ends[1]
	if r.SameKernel {
		return fmt.Sprintf("%s, between two processes on %s (%s)\n\n", titles[r.Test], own.Host, platform(own))
	}
	return fmt.Sprintf("%s, between %s (%s) and %s (%s)\n\n", titles[r.Test], own.Host, platform(own), peer.Host, platform(peer))
}

func verdict(row measure.Row) string {
	mark := ""
	if row.RatioFloor == 0 {
		mark = "~"
	}
	switch {
	case row.Ratio == 0:
		return ""
	case row.Ratio < 1:
		return mark + units.ThreeDigits(1/row.Ratio) + "x slower"
	}
	return mark + units.ThreeDigits(row.Ratio) + "x faster"
}

func anyRow(r measure.Result, is func(measure.Row) bool) bool { return slices.ContainsFunc(r.Rows, is) }

func notes(r measure.Result) (lines []string) {
	note := func(applies bool, format string, args ...any) {
		if line := fmt.Sprintf(format, args...); applies && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	for _, row := range r.Rows {
		note(row.Path != "", "Path %s: %s.", row.Path, row.Why)
	}
	note(r.Emulated(), emulatedNote)
	note(r.Verified, "Every byte was checked, and the figures include that work.")
	note(r.Test == measure.Latency, `A sample is half the mean time of "per sample" round trips. Reading the clock takes %s.`, units.Nanoseconds.Format(float64(r.Clock)))
	note(r.Test != measure.Latency, `A sample is "per sample" messages and their acknowledgement. The percentiles are the slow end.`)
	note(anyRow(r, func(row measure.Row) bool { return row.P999 == 0 && row.Contender != measure.Floor }),
		"-: p99 needs 1000 samples, and p99.9 needs 10000 (raise --time).")
	note(anyRow(r, func(row measure.Row) bool { return row.Contender == measure.Floor }),
		"The floor is a bare flag in a shared page, one way.")
	note(anyRow(r, func(row measure.Row) bool { return row.RatioFloor != 0 }),
		"Ratios compare only bursts that ran at the same floor, so they may differ from those of the medians.")
	note(anyRow(r, func(row measure.Row) bool { return row.Ratio != 0 && row.RatioFloor == 0 }),
		"~: the ratio of the medians, as too few bursts are known to have run at one floor.")
	for _, out := range r.LeftOut {
		note(true, "Left out: %s (%s).", out.Contender, out.Why)
	}
	return lines
}
