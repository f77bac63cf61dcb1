package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/cli"
)

// watchStatus goes on through problems, since a region or libvirt may come back.
func watchStatus(ctx context.Context, w io.Writer, src inventory.Sources, interval time.Duration, asJSON bool) error {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	var before inventory.Survey
	for {
		s := src.Take(ctx)
		if ctx.Err() != nil {
			return nil
		}
		var err error
		if asJSON {
			err = json.NewEncoder(w).Encode(surveyToJSON(s))
		} else {
			err = writeFrame(w, s, before)
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
			before = s
		}
	}
}

// writeFrame writes at once, so that a terminal does not flicker.
func writeFrame(w io.Writer, s, before inventory.Survey) error {
	var frame bytes.Buffer
	if cli.IsTerminal(w) {
		frame.WriteString("\x1b[H\x1b[2J")
	} else if !before.Time.IsZero() {
		frame.WriteString("\n")
	}
	fmt.Fprintf(&frame, "%s\n\n", s.Time.Format(time.DateTime))
	for _, problem := range s.Problems() {
		fmt.Fprintf(&frame, "Problem: %s\n\n", problem)
	}
	err := writeSurvey(&frame, s, before)
	if err == nil {
		_, err = frame.WriteTo(w)
	}
	return err
}
