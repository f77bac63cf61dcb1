package report

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/cli"
	"github.com/xensock/xensock/internal/xsbench/measure"
)

// An Output is a file for the result, and the flag that asked for it.
type Output struct {
	Flag, Path string
	Format     func(io.Writer, measure.Result) error
}

const toStdout = "-"

// CheckOutputs refuses before the run what would fail after it. It changes no
// file, so that a run that fails costs no earlier result.
func CheckOutputs(outputs []Output) error {
	taken := map[string]string{}
	for _, o := range outputs {
		path, err := filepath.Abs(o.Path)
		if other, twice := taken[path]; twice {
			return fmt.Errorf("--%s and --%s both write to %s: give each a file of its own", other, o.Flag, o.Path)
		}
		taken[path] = o.Flag
		if err == nil && o.Path != toStdout {
			err = writable(o.Path)
		}
		if err != nil {
			return fmt.Errorf("cannot write %s: %w (name another file with --%s)", o.Path, err, o.Flag)
		}
	}
	return nil
}

func writable(path string) error {
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		return unix.EISDIR
	} else if err == nil {
		return unix.Access(path, unix.W_OK)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return errors.Join(file.Close(), os.Remove(path))
}

// Present writes the table and every output, even if one of them fails.
func Present(r measure.Result, outputs []Output, stdout, stderr io.Writer) error {
	table := stdout
	if slices.ContainsFunc(outputs, func(o Output) bool { return o.Path == toStdout }) {
		table = stderr
	}
	errs := []error{Table(table, r)}
	for _, o := range outputs {
		if o.Path == toStdout {
			errs = append(errs, o.Format(stdout, r))
			continue
		}
		var data bytes.Buffer
		err := o.Format(&data, r)
		if err == nil {
			err = os.WriteFile(o.Path, data.Bytes(), 0o666)
		}
		errs = append(errs, err)
		if err == nil {
			fmt.Fprintf(stderr, "Wrote %s.\n", o.Path)
		}
	}
	return errors.Join(errs...)
}

// A Progress is a bar on a terminal, and elsewhere a line for each quarter.
type Progress struct {
	w        io.Writer
	title    string
	terminal bool
	shown    int // is the last step that was shown, or -1 before the first
}

// NewProgress returns a Progress that has shown nothing yet.
func NewProgress(w io.Writer, title string) *Progress {
	return &Progress{w: w, title: title, terminal: cli.IsTerminal(w), shown: -1}
}

// Show reports the share of the work that is done, from 0 to 1.
func (p *Progress) Show(done float64) {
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

// Erase makes room for the table or an error.
func (p *Progress) Erase() {
	if p.terminal && p.shown >= 0 {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
}
