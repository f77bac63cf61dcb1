package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/xsbench/measure"
	"github.com/xensock/xensock/internal/xsbench/report"
)

// An output is a file that a flag asks for.
type output struct {
	flag, path string
	format     func(io.Writer, measure.Result) error
}

const toStdout = "-"

// checkOutputs refuses before the run what would fail after it. It changes no
// file, so that a run that fails costs no earlier result.
func checkOutputs(outputs []output) error {
	taken := map[string]string{}
	for _, o := range outputs {
		path, err := filepath.Abs(o.path)
		if other, twice := taken[path]; twice {
			return fmt.Errorf("--%s and --%s both write to %s: give each a file of its own", other, o.flag, o.path)
		}
		taken[path] = o.flag
		if err == nil && o.path != toStdout {
			err = writable(o.path)
		}
		if err != nil {
			return fmt.Errorf("cannot write %s: %w (name another file with --%s)", o.path, err, o.flag)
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

// present writes the table and every output, even if one of them fails.
func present(r measure.Result, outputs []output, stdout, stderr io.Writer) error {
	table := stdout
	for _, o := range outputs {
		if o.path == toStdout {
			table = stderr
		}
	}
	errs := []error{report.Table(table, r)}
	for _, o := range outputs {
		if o.path == toStdout {
			errs = append(errs, o.format(stdout, r))
			continue
		}
		var data bytes.Buffer
		err := o.format(&data, r)
		if err == nil {
			err = os.WriteFile(o.path, data.Bytes(), 0o666)
		}
		errs = append(errs, err)
		if err == nil {
			fmt.Fprintf(stderr, "Wrote %s.\n", o.path)
		}
	}
	return errors.Join(errs...)
}
