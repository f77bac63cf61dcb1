package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/xensock/xensock/internal/cli"
)

// A progress is a bar on a terminal, and elsewhere a line for each quarter.
type progress struct {
	w        io.Writer
	title    string
	terminal bool
	shown    int // steps, or -1 before the first
}

func newProgress(w io.Writer, title string) *progress {
	return &progress{w: w, title: title, terminal: cli.IsTerminal(w), shown: -1}
}

func (p *progress) show(done float64) {
	steps := 4
	if p.terminal {
		steps = 25
	}
	step := int(done * float64(steps))
	if step <= p.shown {
		return
	}
	p.shown = step
	if p.terminal {
		fmt.Fprintf(p.w, "\r%s [%-*s] %d%%", p.title, steps, strings.Repeat("#", step), 100*step/steps)
	} else {
		fmt.Fprintf(p.w, "%s: %d%%\n", p.title, 100*step/steps)
	}
}

// erase makes room for the table or an error.
func (p *progress) erase() {
	if p.terminal && p.shown >= 0 {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
}
