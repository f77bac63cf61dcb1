package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/xsbench/measure"
	"github.com/xensock/xensock/internal/xsbench/pair"
	"github.com/xensock/xensock/internal/xsbench/report"
)

// command returns one test's subcommand. The sizes and the window are its defaults.
func command(meeting *pair.Options, test measure.Test, short, sizes string, window int) *cobra.Command {
	plan := measure.Plan{Test: test, Window: 1}
	json, csv, svg := output{flag: "json", format: report.JSON}, output{flag: "csv", format: report.CSV}, output{flag: "svg", format: report.SVG}
	defaultChart := fmt.Sprintf("xsbench-%s.svg", test)

	cmd := &cobra.Command{Use: string(test), Short: short, Long: short + ".\n\n" + help, Args: noArgs}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&meeting.Listen, "listen", "", "wait at `ADDR` for the other end, such as :7000")
	flags.StringVar(&meeting.Connect, "connect", "", "call the other end at `ADDR`, such as vm1:7000")
	flags.Func("mca", "set `NAME VALUE` as mpirun does, such as --mca btl xensock,self; repeatable", meeting.MCA.Set)
	flags.StringVar(&sizes, "sizes", sizes, "a `LIST` of sizes and ranges: 1k-8k doubles, and 1k-1M:4 multiplies by 4")
	flags.DurationVar(&plan.Time, "time", 2*time.Second, "how long to spend on each size")
	if test != measure.Latency {
		flags.IntVar(&plan.Window, "window", window, "messages for each acknowledgement, as far as they fit in "+bytesize.Format(measure.WindowBytes))
	}
	flags.BoolVar(&plan.Verify, "verify", false, "check every byte, which takes time")
	flags.BoolVar(&plan.Compare, "compare", false, "alternate with TCP, a Unix socket and a bare shared flag, and draw a chart")
	flags.StringVar(&json.path, json.flag, "", "write JSON to `FILE`, or - for standard output")
	flags.StringVar(&csv.path, csv.flag, "", "write CSV to `FILE`, or - for standard output")
	flags.StringVar(&svg.path, svg.flag, "", "draw a chart in `FILE`; with --compare the default is "+defaultChart+`, and "" is none`)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if plan.Sizes, err = measure.ParseSizes(sizes); err != nil {
			return fmt.Errorf("--sizes: %w", err)
		} else if plan.Time < time.Millisecond || plan.Time > measure.MaxTime {
			return fmt.Errorf("--time: %v is out of range: use from 1ms to 1h", plan.Time)
		} else if plan.Window < 1 || plan.Window > measure.MaxWindow {
			return fmt.Errorf("--window: %d is out of range: use from 1 to %d", plan.Window, measure.MaxWindow)
		}
		m, err := pair.Arrange(*meeting)
		if err != nil {
			return err
		} else if !m.Leads {
			return m.Run(cmd.Context(), measure.Follow)
		}
		if plan.Compare && !flags.Changed(svg.flag) {
			svg.path = defaultChart
		}
		return lead(cmd, m, plan, slices.DeleteFunc([]output{json, csv, svg}, func(o output) bool { return o.path == "" }))
	}
	return cmd
}

func lead(cmd *cobra.Command, m pair.Meeting, plan measure.Plan, outputs []output) error {
	if err := checkOutputs(outputs); err != nil {
		return err
	}
	var result measure.Result
	err := m.Run(cmd.Context(), func(ctx context.Context, end measure.End) (err error) {
		progress := newProgress(cmd.ErrOrStderr(), "Measuring "+string(plan.Test))
		defer progress.erase()
		result, err = measure.Lead(ctx, end, plan, progress.show)
		return err
	})
	if err != nil {
		return err
	}
	return present(result, outputs, cmd.OutOrStdout(), cmd.ErrOrStderr())
}
