package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/xensock/xensock/grant"
)

const (
	rows      = 6 // and then one of the workers at rest
	rowFormat = "| %7v | %9v | %7v | %6v | %8v | %8v | %6v | %5v | %5v | %9v | %11v | %6v | %12v | %11v | %5v |\n"
)

// A table shows a run over time, in Markdown.
type table struct {
	s        *soak
	out      io.Writer
	start    time.Time
	resident []int // for each second
}

func newTable(s *soak, out io.Writer) *table {
	heads := []any{"Time", "Messages", "GiB", "Shared", "Sessions", "Switches", "Drains", "Kills", "Stops", "Rank cuts", "Socket cuts", "Losses", "Resident MiB", "Descriptors", "Pages"}
	fmt.Fprintf(out, rowFormat, heads...)
	for i := range heads {
		heads[i] = "--:"
	}
	fmt.Fprintf(out, rowFormat, heads...)
	return &table{s: s, out: out, start: time.Now()}
}

// follow samples and prints until the run's time is up.
func (t *table) follow() {
	samples, lines := time.NewTicker(time.Second), time.NewTicker(t.s.length/rows)
	defer samples.Stop()
	defer lines.Stop()
	for printed := 0; printed < rows && t.s.ctx.Err() == nil; {
		select {
		case <-samples.C:
			t.resident = append(t.resident, t.s.total().Resident)
		case <-lines.C:
			t.row()
			printed++
		case <-t.s.ctx.Done():
		}
	}
}

func (t *table) row() {
	s, sum, losses := t.s, t.s.total(), 0
	// The first loss ends the run.
	if errors.Is(context.Cause(s.ctx), errSpoilt) {
		losses = 1
	}
	status, err := grant.ObserveRegion(s.region)
	if err != nil {
		s.fail(err)
	}
	fmt.Fprintf(t.out, rowFormat, time.Since(t.start).Round(min(time.Second, s.length/rows).Round(100*time.Millisecond)), sum.Messages,
		fmt.Sprintf("%.1f", float64(sum.Bytes)/(1<<30)), fmt.Sprintf("%d%%", 100*sum.Shared/max(sum.Shared+sum.TCP, 1)),
		s.sessions.Load(), sum.Switches, s.drains.Load(), s.kills.Load(), s.stops.Load(), s.rankCuts.Load(), s.socketCuts.Load(),
		losses, sum.Resident>>20, sum.Descriptors, pagesInUse(status))
}
